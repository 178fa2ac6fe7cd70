/* Makes one new file like another, for `cubby-files copy`. */
#pragma once

#include "supervisor/files/entry.h"

struct likeness {
	int from, to;	    /* Open, for a file or a folder. */
	struct stat status; /* What `to` is to have. */
	char name[NAME_MAX + 1];
};

/* Copies a regular file's bytes; and then, as for a folder, owner, attributes, mode and times. */
int likeness_finish(const struct likeness *likeness, struct error *err) must_check;

/* Makes a symbolic link or a special file, whole. Here `from` and `to` are its folders. */
int likeness_make_special(const struct likeness *likeness, struct error *err) must_check;

/* Like entry_fail(). */
void likeness_error_set(struct error *err, const char *name);
#define likeness_fail(err, name) (likeness_error_set(err, name), -1)
