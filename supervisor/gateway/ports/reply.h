/* Reading an app's reply, which may be hostile. There is no input or output here. */
#pragma once

#include "common/error.h"

#include <http_parser.h>

#define REPLY_MAX_HEAD (32 * KIB) /* With any interim replies. */
#define REPLY_MAX_HEADERS 256
#define REPLY_UNKNOWN_SIZE UINT64_MAX

struct app_reply {
	bool has_head, complete;
	unsigned status;
	uint64_t size; /* Of the body; after HEAD or with 304, of the one that is not sent. */
	struct app_header {
		char *name, *value;
	} headers[REPLY_MAX_HEADERS];
	size_t n_headers;

	http_parser parser;
	bool to_head, in_value;
	size_t head_size, text_size;
	char *body_end;
	char text[REPLY_MAX_HEAD + 2 * REPLY_MAX_HEADERS];
};

/* `to_head` is whether the request was HEAD. */
void app_reply_init(struct app_reply *reply, bool to_head);

/*
 * Takes the next bytes, or with none their end. Leaves what they hold of the body at the start of
 * `data`, and returns its size. After 101 that is all that follows the head.
 */
ssize_t app_reply_feed(struct app_reply *reply, char *data, size_t size, struct error *err)
	must_check;

/* Whether any header of this name is a list that has the item. */
bool app_reply_lists(const struct app_reply *reply, const char *name, const char *item);
