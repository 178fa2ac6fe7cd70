/* The routes that give a page. */
#include "supervisor/gateway/api/api.h"
#include "supervisor/gateway/api/page.h"

#include <sys/param.h>

int api_fill_page(struct api_request *request, struct page *page, page_adder *add,
		  const void *context, struct error *err)
{
	size_t charged = 0;

	if (api_start(request, NULL, err) < 0)
		return -1;
	while (!dialogue_ended(&request->dialogue)) {
		if (api_next(request, err) < 0 || add(request, page, context, err) < 0)
			return -1;
		if (page->size > charged &&
		    exchange_charge(request->exchange, page->size - charged, err) < 0)
			return -1;
		charged = MAX(charged, page->size);
	}
	return 0;
}

static int add_items(struct api_request *request, struct page *page, const void *context,
		     struct error *err)
{
	ProtobufCMessage *const *items;

	(void)context;
	for (size_t i = 0, count = api_items(request, &items); i < count; i++)
		if (page_add(page, items[i], err) < 0)
			return -1;
	return 0;
}

static int fill(struct api_request *request, struct page *page, struct error *err)
{
	if (api_fill_page(request, page, add_items, NULL, err) < 0 ||
	    page_print(request->out, page, err) < 0)
		return -1;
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
