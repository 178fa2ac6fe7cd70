/*
 * The stored images. Every change is made under the lock on IMAGES_DIR, which only cubby-image
 * takes, and which may be held across a sync. The lock on RECORDS_DIR, which every start waits for,
 * is added only to change a name or to drop an id.
 *
 * Layers reach the disk before their id does, and an id before its name. They go in the reverse
 * order. So whatever a crash leaves is whole, or else unreferenced and swept.
 */
#pragma once

#include "policy/compiler/arena.h"
#include "supervisor/image/image.h"

struct shelf {
	int top, names, ids, layers, drafts;
};

#define NO_SHELF                   \
	{                          \
		-1, -1, -1, -1, -1 \
	}

int shelf_open(struct shelf *shelf, struct error *err) must_check;
void shelf_done(struct shelf *shelf);
#define auto_shelf __attribute__((cleanup(shelf_done)))

/* Returns a descriptor that holds the lock. */
int shelf_lock(const struct shelf *shelf, struct error *err) must_check;

/* An image that is being imported. */
struct draft {
	struct arena arena;
	Image image;
	int folder; /* Locked, so that no sweep takes it. New layers are made in it. */
	size_t n_shared;
	int shared[MAX_LAYERS]; /* The lowest layers, which are stored already; locked likewise. */
};

int shelf_begin(const struct shelf *shelf, struct draft *draft, struct error *err) must_check;

/* 16 random hexadecimal digits, or NULL with errno. */
char *shelf_draw_name(struct arena *arena);

/* Points the draft's lowest layers at stored ones, as far as their digests agree. */
int shelf_share(const struct shelf *shelf, struct draft *draft, struct error *err) must_check;

int shelf_publish(const struct shelf *shelf, struct draft *draft, struct error *err) must_check;

/* What it leaves is for the next sweep. */
void draft_done(struct draft *draft);
#define auto_draft __attribute__((cleanup(draft_done)))

/* Takes the name away, unless an image that has or had it is in use. */
int shelf_remove(const struct shelf *shelf, const char *name, struct error *err) must_check;

/* Removes all that nothing refers to. */
int shelf_sweep(const struct shelf *shelf, struct error *err);
