/* The routes that give a page. */
#include "supervisor/gateway/api/api.h"
#include "supervisor/gateway/api/page.h"

#include <sys/param.h>

static int fill(struct api_request *request, struct page *page, struct error *err)
{
	size_t charged = 0;

	if (api_start(request, NULL, err) < 0)
		return -1;
	while (!dialogue_ended(&request->dialogue)) {
		ProtobufCMessage *const *items;

		if (api_next(request, err) < 0)
			return -1;
		for (size_t i = 0, count = api_items(request, &items); i < count; i++)
			if (page_add(page, items[i], err) < 0)
				return -1;
		if (page->size > charged &&
		    exchange_charge(request->exchange, page->size - charged, err) < 0)
			return -1;
		charged = MAX(charged, page->size);
	}
	page_print(request->out, page);
	return api_send(request, err);
}

int api_serve_page(struct api_request *request, struct error *err)
{
	auto_page struct page page = { 0 };

	if (page_start(&page, request->options->limit, request->options->cursor, err) < 0)
		return -1;
	return fill(request, &page, err);
}

/* The trail is long, so cubbyd is asked for one page of it, and one record to tell if more come. */
int api_serve_audit(struct api_request *request, struct error *err)
{
	auto_page struct page page = { 0 };
	AuditCall *audit = request->own;

	if (page_start(&page, request->options->limit, request->options->cursor, err) < 0)
		return -1;
	audit->after = MAX(audit->after, MIN(strtoull(page.after, NULL, 10), INT64_MAX));
	if (request->events || audit->follow)
		return api_serve_events(request, err);
	if (audit->last > page.limit)
		return fail(err, ERR_INVALID_ARGUMENT,
			    "`last` must fit in a page; raise `limit`, or use `since`");
	audit->first = audit->last ? 0 : (uint32_t)page.limit + 1;
	return fill(request, &page, err);
}
