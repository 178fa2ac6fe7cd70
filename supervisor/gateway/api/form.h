/*
 * Reading multipart/form-data as it comes. libmicrohttpd's reader pushes, so it could not wait for
 * a worker, and does not say where a part ends.
 */
#pragma once

#include "supervisor/gateway/api/api.h"

#define FORM_BUFFER (96 * KIB)
#define FORM_MAX_BOUNDARY 70
#define FORM_MAX_HEADERS (8 * KIB)

struct form {
	char name[64], filename[PATH_MAX]; /* Of the part that is being read. */

	struct api_source source;
	const char *piece; /* What the buffer had no room for. */
	size_t piece_size;
	char delimiter[sizeof "\r\n--" + FORM_MAX_BOUNDARY];
	bool ended;
	size_t start, end;
	char buffer[FORM_BUFFER];
};

/* From a Content-Type. The result is for free(). */
struct form *form_open(const char *type, struct api_source source, struct error *err) must_check;

/* Moves to the next part. Returns 1, or 0 if the form has ended as it should. */
int form_next(struct form *form, struct error *err) must_check;

/* The part's next piece. Returns its size: 0 only when the part is known to be whole. */
ssize_t form_read(struct form *form, const char **ret_piece, struct error *err) must_check;
