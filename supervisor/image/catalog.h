/* Every stored version of every image, and who needs it. */
#pragma once

#include "policy/compiler/arena.h"
#include "supervisor/image/image.h"

struct edition {
	const char *id;
	Image *image; /* NULL if it is damaged, or a later release's. */
	bool named;   /* Otherwise a later import or a removal has taken its name. */
	bool pinned;
	const char *user; /* A sandbox of a tenant's, or a snapshot, in words. Or NULL. */
};

struct catalog {
	struct arena arena;
	struct edition *editions; /* By name, and the latest first. Then one with no id. */
	size_t count;
	const char *unreadable; /* Something that may need any of them, in words. Or NULL. */
};

/* It starts zeroed. */
int catalog_load(struct catalog *catalog, struct error *err) must_check;

/* Fills in `pinned` and `user`. Returns the hold under which they stay true, as holdings_hold(). */
int catalog_find_users(struct catalog *catalog, struct error *err) must_check;

void catalog_done(struct catalog *catalog);
#define auto_catalog __attribute__((cleanup(catalog_done)))
