/*
 * From a caller's path to descriptors. Links among its folders are followed by reading them, and
 * only to learn where the path lands. That is then opened beneath its root through no link and no
 * mount, so whatever the workload swaps meanwhile, a path that was judged is the path that is used.
 */
#pragma once

#include "supervisor/files/job.h"
#include "supervisor/files/roots.h"

#define PLACE_MAX (2 * PATH_MAX) /* For a full path: a root's, and one beneath it. */
#define PLACE_MAX_LINKS 40

enum place_purpose {
	PLACE_FOR_CALL,
	PLACE_FOR_MOVE_TARGET,
	PLACE_FOR_ARCHIVE,
	PLACE_FOR_TARGET,  /* A call that follows a link at the path's end too. */
	PLACE_FOR_WATCHED, /* A folder that a watch has come upon, and that no request named. */
};

struct place {
	int dir;     /* The folder that holds it, or -1. */
	int fd;	     /* Itself, with O_PATH, or -1. */
	int absence; /* Then why: ENOENT, or ENOTDIR if it lies beneath a file. */
	struct stat status;
	const struct root *root;
	const char *path; /* Where it lands, as roots_show() gives it. */
	const char *name; /* In dir. A root is "." in itself. */
	size_t made;	  /* How much of `full` names the first folder that was made for it. */
	char full[PLACE_MAX];
	char asked[PATH_MAX]; /* Like `path`, before any link was followed. */
};

#define NO_PLACE                    \
	{                           \
		.dir = -1, .fd = -1 \
	}

/* It need not exist. A link at its end is not followed. */
int place_find(const struct job *job, const char *path, enum place_purpose purpose,
	       struct place *place, struct error *err) must_check;

/* Also removes the folders that were made for it, unless place_keep_folders() was called. */
void place_done(struct place *place);
#define auto_place __attribute__((cleanup(place_done)))

/* Like job_permit(), and for a change it asks the root too. It is taken to be a file. */
int place_permit(const struct job *job, const struct place *place, unsigned rights, uint64_t size,
		 struct error *err) must_check;

/* The same for any path in that root, of any type. */
int place_permit_path(const struct job *job, const struct root *root, const char *path,
		      unsigned rights, const struct stat *status, struct error *err) must_check;

/* Fails unless it exists, as S_IFREG or S_IFDIR, or with 0 as anything. */
int place_expect(const struct place *place, mode_t type, struct error *err) must_check;

/* Finds it for a call, if it may be read, and expects that type. It may `follow` a last link. */
int place_find_readable(const struct job *job, const char *path, bool follow, mode_t type,
			struct place *place, struct error *err) must_check;

/* Opens it as a regular file, and brings its status up to date. Returns the descriptor. */
int place_open_file(struct place *place, int flags, struct error *err) must_check;

/* Makes the missing folders above it, so that `dir` is open. */
int place_make_folders(struct place *place, struct error *err) must_check;
void place_keep_folders(struct place *place);

/* Flushes each folder from its own up to the root. */
int place_sync_folders(const struct place *place, struct error *err) must_check;

/* Like entry_fail(), for the reasons that a path which a caller chose can have. */
void place_error_set(struct error *err, const char *verb, const char *path);
#define place_fail(err, verb, path) (place_error_set(err, verb, path), -1)
