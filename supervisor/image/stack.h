/*
 * Layers, seen together as overlayfs will show them. The kernel is given one name at a time, and
 * follows no link: those are followed here, inside the image. All set errno on failure.
 */
#pragma once

#include "supervisor/files/entry.h"
#include "supervisor/image/image.h"

#define OPAQUE_ATTRIBUTE "user.overlay.opaque"

struct stack {
	int count;
	int roots[MAX_LAYERS]; /* The lowest first. */
};

/* One folder of the whole. */
struct spot {
	const struct stack *stack;
	int count;	      /* Of dirs. 0 until it is opened. */
	int dirs[MAX_LAYERS]; /* -1 for a layer that adds nothing to it. */
	char path[PATH_MAX];  /* With no link in it. "" for the root. */
	bool through_top;     /* A link of the top layer led here. */
};

void spot_done(struct spot *spot);
#define auto_spot __attribute__((cleanup(spot_done)))

static inline bool is_whiteout(const struct stat *status)
{
	return S_ISCHR(status->st_mode);
}

/* Goes to the root. */
int spot_reset(struct spot *spot) must_check;

/* Goes into a folder that spot_look() has found. */
int spot_enter(struct spot *spot, const char *name) must_check;

/* Returns the layer that shows this name, of the lowest `count`. */
int spot_look(const struct spot *spot, const char *name, int count, struct stat *ret) must_check;

/*
 * Goes along a path from the root for as long as it names folders, and writes what is left of it.
 * That starts with a name that is free, or that is neither a folder nor a link. Fails with ENOLINK
 * if a link leads to nothing, EXDEV if one leads above the root, and ELOOP.
 */
int spot_walk(struct spot *spot, const char *path, char ret_rest[PATH_MAX]) must_check;

/* Opens a regular file for reading. */
int stack_open(const struct stack *stack, const char *path) must_check;

/* Whether errno says only that the path leads to nothing suitable. */
bool stack_missed(void);
