/* One file, folder or link on its way between a folder and an archive. */
#pragma once

#include "common/error.h"

#include <limits.h>
#include <sys/stat.h>

/* The walker holds one descriptor for each level, and may have no more than 1024. */
#define ENTRY_MAX_DEPTH 512

/* A path in a message, cut so that the reason after it still fits. */
#define QUOTED "'%.300s'"

enum entry_kind { ENTRY_FILE, ENTRY_FOLDER, ENTRY_SYMLINK, ENTRY_HARD_LINK, ENTRY_SPECIAL };

/* It has no room for an owner, a setuid bit, an ACL or an attribute, so none of them travels. */
struct files_entry {
	enum entry_kind kind;
	mode_t permissions;
	const char *path;   /* In normal form. */
	const char *target; /* A symbolic link's text, or the path of a hard link's earlier file. */
	struct timespec mtime;
	uint64_t size; /* Of a file, holes included. Otherwise 0. */
};

/*
 * Writes a name's normal form, which has no empty or "." part, and is "" for the root.
 * Returns NULL, or what is wrong, worded to follow the name in a message.
 */
const char *entry_normalise(const char *name, char path[PATH_MAX]) must_check;

/* Writes the folder that holds a path in normal form, and returns the path's last part. */
const char *entry_split(const char *path, char parent[PATH_MAX]);

/* Fails with "cannot VERB 'PATH'", and the code and the reason that errno stands for. */
void entry_error_set(struct error *err, const char *verb, const char *path);
#define entry_fail(err, verb, path) (entry_error_set(err, verb, path), -1)
