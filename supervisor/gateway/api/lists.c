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

/* For a long list cubbyd is asked for one page, and one item more to tell if others come. */
static uint32_t items_to_ask(const struct page *page)
{
	return (uint32_t)page->limit + 1;
}

static uint64_t cursor_number(const struct page *page)
{
	return MIN(strtoull(page->after, NULL, 10), INT64_MAX);
}

int api_serve_sandboxes(struct api_request *request, struct error *err)
{
	ListCall list = *(ListCall *)request->own;
	auto_page struct page page = { .backward = list.newest_first };

	if (page_start(&page, request->options->limit, request->options->cursor, err) < 0)
		return -1;
	list.first = items_to_ask(&page);
	list.after_ns = (int64_t)cursor_number(&page);
	if (strchr(page.after, ' '))
		list.after_id = strrchr(page.after, ' ') + 1;
	request->call.list = &list;
	return fill(request, &page, err);
}

int api_serve_usage(struct api_request *request, struct error *err)
{
	UsageCall usage = *(UsageCall *)request->own;
	auto_page struct page page = { 0 };
	auto_free char *key = NULL;
	char *rest;

	if (page_start(&page, request->options->limit, request->options->cursor, err) < 0)
		return -1;
	if (!(rest = key = strdup(page.after)))
		return api_no_memory(err);
	usage.first = items_to_ask(&page);
	usage.after_tenant = strsep(&rest, " ");
	usage.after_sandbox = strsep(&rest, " ") ?: "";
	request->call.usage = &usage;
	return fill(request, &page, err);
}

static int serve_newest_records(struct api_request *request, struct page *page, struct error *err)
{
	AuditCall *audit = request->own;

	if (request->events || audit->follow || audit->last)
		return fail(
			err, ERR_INVALID_ARGUMENT,
			"`newest_first` gives pages, so it does not go with `last`, `follow` or "
			"events; use `limit`");
	page->backward = true;
	audit->before = *page->after ? MAX(cursor_number(page), 1) : INT64_MAX;
	audit->last = items_to_ask(page);
	return fill(request, page, err);
}

int api_serve_audit(struct api_request *request, struct error *err)
{
	auto_page struct page page = { 0 };
	AuditCall *audit = request->own;

	if (page_start(&page, request->options->limit, request->options->cursor, err) < 0)
		return -1;
	if (request->options->newest_first)
		return serve_newest_records(request, &page, err);
	audit->after = MAX(audit->after, cursor_number(&page));
	if (request->events || audit->follow)
		return api_serve_events(request, err);
	if (audit->last > page.limit)
		return fail(err, ERR_INVALID_ARGUMENT,
			    "`last` must fit in a page; raise `limit`, or use `since`");
	audit->first = audit->last ? 0 : items_to_ask(&page);
	return fill(request, &page, err);
}
