/* Giving up capabilities, for every process that has any. */
#pragma once

#include "common/base.h"

#include <linux/capability.h>

#define CAP_BIT(cap) (UINT64_C(1) << (cap))

/*
 * Leaves exactly `keep` in all five sets, checks that it did, and sets no_new_privs.
 * The process must hold CAP_SETPCAP. Returns -1 and sets errno on failure.
 */
int caps_keep_only(uint64_t keep) must_check;
