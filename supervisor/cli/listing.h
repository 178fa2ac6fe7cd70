/* Showing what cubbyd answers: for people, or with --json for programs. */
#pragma once

#include "supervisor/cli/calls/remote.h"
#include "supervisor/cli/table.h"
#include "supervisor/json.h"

/* How one kind of message is shown. */
struct view {
	const char *field; /* The list in an Answer that holds them. */
	void (*add_members)(struct json_object *object,
			    const void *item); /* NULL for its fields. */

	/* For people: a row of a table, or else a line that is printed at once. */
	const char *header;
	void (*add_row)(struct table *table, const void *item);
	void (*print_line)(const void *item);
};

struct listing {
	const struct view *view;
	bool json, as_array;
	size_t count;
	struct table table;
};

/* Without as_array, JSON is one object on each line. Nothing is printed before the first item. */
struct listing listing_begin(const struct view *view, const struct arguments *arguments,
			     bool as_array);
void listing_add(struct listing *listing, const void *item);

/* Adds the items of every answer that is still to come. */
int listing_receive(struct listing *listing, struct dialogue *remote, struct error *err) must_check;

int listing_end(struct listing *listing, struct error *err) must_check;
void listing_done(struct listing *listing);
#define auto_listing __attribute__((cleanup(listing_done)))

/* All of that, for a list that one call gives. */
int listing_show(const struct view *view, const struct arguments *arguments, const Call *call,
		 struct error *err) must_check;

/* One item as JSON, on a line of its own. */
void listing_print_json(const struct view *view, const void *item);
