/* A template's `mounts`: one list as it is written, and two once compiled. */
#pragma once

#include "policy/compiler/schema.h"

/* Reads each entry as a Mount. */
extern const struct type mounts_entry;

/* Checks the targets, and moves the entries that name a bucket to template->buckets. */
void mounts_finish(struct reading *reading, const struct node *list, Template *template);

/* Its folders, then its buckets. */
json_t *mounts_view(const struct viewing *viewing, const struct key *key, const void *template);
