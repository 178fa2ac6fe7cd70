/*
 * How the top layer hides what is beneath it, in overlayfs's form. Nothing of the top layer's own
 * is ever hidden, so the order of a tar's entries does not matter. The top layer must have the
 * spot's folder. These return -1 and set errno on failure.
 */
#pragma once

#include "supervisor/image/stack.h"

int whiteout_name(const struct spot *spot, const char *name) must_check;

/* All that the lower layers have in this folder. The spot is out of date afterwards. */
int whiteout_all(const struct spot *spot) must_check;

/* The same, for a folder of the top layer's that is not its root. */
int whiteout_beneath(int dir, const char *name) must_check;
