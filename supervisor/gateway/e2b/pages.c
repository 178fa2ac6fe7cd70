#include "supervisor/gateway/e2b/pages.h"

#include <inttypes.h>

int e2b_start_page(struct page *page, uint32_t limit, const char *token, struct error *err)
{
	if (limit > PAGE_MAX_ITEMS)
		return fail(err, ERR_INVALID_ARGUMENT,
			    "`limit` is at most %d; follow `nextToken` for more", PAGE_MAX_ITEMS);
	if (page_start(page, limit, token, err) == 0)
		return 0;
	return err->code == ERR_INVALID_ARGUMENT
		       ? fail(err, ERR_INVALID_ARGUMENT, "`nextToken` must be one that a page gave")
		       : -1;
}

const char *e2b_page_key(int64_t created_ns, const char *id, bool oldest_first,
			 char text[E2B_KEY_TEXT])
{
	(void)snprintf(text, E2B_KEY_TEXT, "%020" PRIu64 " %s",
		       oldest_first ? (uint64_t)created_ns : ~(uint64_t)created_ns, id);
	return text;
}

int e2b_send_page(struct e2b_request *request, const struct page *page, struct error *err)
{
	auto_free char *token = page->ceiling ? page_cursor(page) : NULL;

	if (page->ceiling && !token)
		return api_no_memory(err);
	if (token)
		exchange_add_header(request->api.exchange, "X-Next-Token", token);
	page_print_items(request->api.out, page);
	return e2b_send(request, 200, err);
}
