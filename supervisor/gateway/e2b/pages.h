/* A page of one of E2B's lists: an array, with the next one's token in a header. */
#pragma once

#include "supervisor/gateway/api/page.h"
#include "supervisor/gateway/e2b/e2b.h"

/* As page_start(). */
int e2b_start_page(struct page *page, uint32_t limit, const char *token, struct error *err)
	must_check;

/* An item's key for page_offer(): its moment of creation, and its id. Returns text. */
#define E2B_KEY_TEXT 96
const char *e2b_page_key(int64_t created_ns, const char *id, bool oldest_first,
			 char text[E2B_KEY_TEXT]);

int e2b_send_page(struct e2b_request *request, const struct page *page, struct error *err)
	must_check;
