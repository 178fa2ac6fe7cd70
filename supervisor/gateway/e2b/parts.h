/* The files of an upload's form: its parts that are named `file`. */
#pragma once

#include "supervisor/gateway/api/form.h"

#define PARTS_MAX_SKIPPED MIB /* All else that the body holds. */

struct parts {
	struct form *form;
	bool doubled; /* Its sender doubles each backslash in a file's name. */
	size_t skipped;
};

/* As form_open(). */
int parts_open(struct parts *parts, const char *type, struct api_source source, struct error *err)
	must_check;
void parts_done(struct parts *parts);
#define auto_parts __attribute__((cleanup(parts_done)))

/* Moves to the next file. Returns 1, or 0 once the form and its source have ended well. */
int parts_next(struct parts *parts, struct error *err) must_check;

/* The file's content. If it is to be the only one, it ends only when that is known. */
struct api_source parts_source(struct parts *parts, bool only);
