/*
 * The worker's map of the sandbox: the workspace, and what else is mounted where. A "full" path is
 * absolute, in normal form, and as commands see it.
 */
#pragma once

#include "proto/files.pb-c.h"
#include "proto/frame.h"

struct root {
	const char *path;
	int fd; /* -1 if it only hides what is beneath it. */
	bool writable, on_host;
	bool archives_only; /* The workspace, if file_roots leaves it out. */
	int staging;	    /* Out of commands' sight, on the same mount; or -1. */
};

struct roots {
	struct root *list; /* The workspace is the first. */
	size_t count;
	char **pinned;
	size_t n_pinned;
};

/* The setup and the descriptors must outlive the result. */
int roots_load(struct roots *roots, const FilesSetup *setup, const struct frame_fds *fds,
	       struct error *err) must_check;
void roots_done(struct roots *roots);

/* The innermost root that holds the path, or NULL. */
const struct root *roots_find(const struct roots *roots, const char *full);

/* Whether it is a root, or a folder above one. */
bool roots_lie_within(const struct roots *roots, const char *full);

/* Whether moving or removing it would take a mount along. */
bool roots_pin(const struct roots *roots, const char *full);

/* The path as rules and replies have it: relative if it is in the workspace. Points into `full`. */
const char *roots_show(const struct roots *roots, const char *full);

/* The path from the root that holds it, which is "." for that root. */
const char *roots_inner(const struct root *root, const char *full);
