/* Every key of a policy, with its default and its bounds, and the rules between keys. */
#pragma once

#include "policy/compiler/source.h"
#include "proto/policy.pb-c.h"

/*
 * Returns the checked policy, in the source's arena and with no blanks, filters or batches yet,
 * or NULL if the source has problems. What is written as a map comes out sorted by name.
 */
Policy *model_read(struct source *source) must_check;
