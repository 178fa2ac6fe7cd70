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
	size_t size; /* Of what the items hold. */
};

void page_done(struct page *page);
#define auto_page __attribute__((cleanup(page_done)))

/* The page starts as zeroes. The limit may be 0, and the cursor empty. */
int page_start(struct page *page, uint32_t limit, const char *cursor, struct error *err) must_check;
int page_add(struct page *page, const ProtobufCMessage *item, struct error *err) must_check;

/* {"items": [...], "next": the next page's cursor, or null} */
void page_print(FILE *out, const struct page *page);
