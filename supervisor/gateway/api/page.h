/* One page of a list that comes whole, and in any order: the first items after a cursor, by key. */
#pragma once

#include "common/error.h"

#include <protobuf-c/protobuf-c.h>
#include <stdio.h>

#define PAGE_DEFAULT_ITEMS 100
#define PAGE_MAX_ITEMS 1000
#define PAGE_MAX_SIZE (4 * MIB) /* Past this a page has fewer items, but at least one. */

struct page {
	char *after;   /* The cursor's key, or "". */
	char *ceiling; /* The lowest key that did not fit, or NULL. */
	struct page_item {
		char *key, *json;
	} * items;
	size_t count, limit;
	bool backward; /* The highest keys come first, and "lowest" above is in that order. */
	size_t size;   /* Of what the items hold. */
};

void page_done(struct page *page);
#define auto_page __attribute__((cleanup(page_done)))

/* The page starts as zeroes. The limit may be 0, and the cursor empty. */
int page_start(struct page *page, uint32_t limit, const char *cursor, struct error *err) must_check;
int page_add(struct page *page, const ProtobufCMessage *item, struct error *err) must_check;

/* The same for an item with a key and a form of the caller's own. */
typedef void page_printer(FILE *out, const void *item);
int page_offer(struct page *page, const char *key, page_printer *print, const void *item,
	       struct error *err) must_check;

/* In lists.c. Makes the request's call, and has `add` put each answer's items in the page. */
struct api_request;
typedef int page_adder(struct api_request *request, struct page *page, const void *context,
		       struct error *err);
int api_fill_page(struct api_request *request, struct page *page, page_adder *add,
		  const void *context, struct error *err) must_check;

/* The next page's, for one that has a ceiling. NULL for want of memory. */
char *page_cursor(const struct page *page) must_check;

void page_print_items(FILE *out, const struct page *page); /* As an array. */

/* {"items": [...], "next": the next page's cursor, or null} */
int page_print(FILE *out, const struct page *page, struct error *err) must_check;
