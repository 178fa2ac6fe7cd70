/* The names in a folder, sorted, so that the same tree always gives the same archive or list. */
#pragma once

#include "common/base.h"

struct child {
	unsigned char type; /* As readdir() gave it. */
	char name[];
};

struct children {
	struct child **items;
	size_t count;
	size_t memory; /* Roughly, in bytes. */
};

/* Returns -1 and sets errno on failure: E2BIG if they take more than max_memory. */
int children_list(int dir, size_t max_memory, struct children *children) must_check;

void children_done(struct children *children);
#define auto_children __attribute__((cleanup(children_done)))
