#include "supervisor/gateway/api/page.h"

#include "supervisor/gateway/api/api.h"

#include <inttypes.h>
#include <nettle/base16.h>

#define NUMBER "%020" PRIu64 /* Which sorts as text. */

static printf_like(1, 2) char *formatted(const char *format, ...)
{
	va_list args;
	char *text;

	va_start(args, format);
	if (vasprintf(&text, format, args) < 0)
		text = NULL;
	va_end(args);
	return text;
}

static char *key_by_age(int64_t ns, const char *tenant, const char *id)
{
	return formatted(NUMBER " %s %s", (uint64_t)ns, tenant, id);
}

/* A folder comes just before what it holds, so '/' must sort first. Two bytes stand for \1. */
static char *key_of_entry(const FileEntry *entry)
{
	const char *path = entry->raw_path.len ? (char *)entry->raw_path.data : entry->path;
	const size_t size = entry->raw_path.len ? entry->raw_path.len : strlen(path);
	char *key = malloc(2 * size + 1), *end = key;

	for (size_t i = 0; key && i < size; i++) {
		if (path[i] == '\1' || path[i] == '\2')
			*end++ = '\2';
		*end++ = (char)(path[i] == '/' ? '\1' : path[i]);
	}
	if (key)
		*end = '\0';
	return key;
}

/* What never changes of an item, and no other has. */
static char *key_of(const ProtobufCMessage *message)
{
	const ProtobufCMessageDescriptor *type = message->descriptor;
	const union {
		Sandbox sandbox;
		Stored stored;
		Token token;
		Approval approval;
		Command command;
		AuditRecord record;
		TemplateSummary summary;
		Credential credential;
		UsageLine line;
		TenantSummary holder;
	} *item = (const void *)message;

	if (type == &sandbox__descriptor)
		return key_by_age(item->sandbox.created_ns, "", item->sandbox.id);
	if (type == &stored__descriptor)
		return key_by_age(item->stored.created_ns, item->stored.tenant, item->stored.id);
	if (type == &token__descriptor)
		return key_by_age(item->token.created_ns, "", item->token.id);
	if (type == &approval__descriptor)
		return key_by_age(item->approval.asked_ns, "", item->approval.id);
	if (type == &command__descriptor)
		return formatted(NUMBER, item->command.id);
	if (type == &audit_record__descriptor)
		return formatted(NUMBER, item->record.id);
	if (type == &template_summary__descriptor)
		return formatted("%s %s", item->summary.tenant, item->summary.template_->name);
	if (type == &credential__descriptor)
		return formatted("%s %s", item->credential.tenant, item->credential.name);
	if (type == &tenant_summary__descriptor)
		return strdup(item->holder.tenant);
	if (type == &usage_line__descriptor)
		return formatted("%s %s " NUMBER, item->line.tenant, item->line.sandbox,
				 (uint64_t)item->line.time_ns);
	return key_of_entry((const FileEntry *)message);
}

static size_t size_of(const struct page_item *item)
{
	return strlen(item->key) + strlen(item->json);
}

static void drop_last(struct page *page)
{
	struct page_item *item = &page->items[--page->count];

	page->size -= size_of(item);
	free(page->ceiling);
	page->ceiling = item->key;
	free(item->json);
}

void page_done(struct page *page)
{
	while (page->count > 0)
		drop_last(page);
	free(page->items);
	free(page->ceiling);
	free(page->after);
}

int page_start(struct page *page, uint32_t limit, const char *cursor, struct error *err)
{
	const size_t length = strlen(cursor);
	struct base16_decode_ctx base16;
	size_t size;

	if (limit > PAGE_MAX_ITEMS)
		return fail(err, ERR_INVALID_ARGUMENT,
			    "`limit` is at most %d; follow `next` for more", PAGE_MAX_ITEMS);
	page->limit = limit ? limit : PAGE_DEFAULT_ITEMS;
	page->items = calloc(page->limit + 1, sizeof *page->items);
	page->after = calloc(BASE16_DECODE_LENGTH(length) + 1, 1);
	if (!page->items || !page->after)
		return api_no_memory(err);
	base16_decode_init(&base16);
	if (!base16_decode_update(&base16, &size, (uint8_t *)page->after, length, cursor) ||
	    strlen(page->after) * 2 != length)
		return fail(err, ERR_INVALID_ARGUMENT, "`cursor` must be the `next` of a page");
	return 0;
}

static char *to_json(page_printer *print, const void *item)
{
	char *text = NULL;
	size_t size;
	FILE *out = open_memstream(&text, &size);
	bool failed;

	if (!out)
		return NULL;
	print(out, item);
	failed = ferror(out);
	if (fclose(out) == 0 && !failed)
		return text;
	free(text);
	return NULL;
}

static int compare(const struct page *page, const char *key, const char *other)
{
	return page->backward ? strcmp(other, key) : strcmp(key, other);
}

int page_offer(struct page *page, const char *key, page_printer *print, const void *item,
	       struct error *err)
{
	auto_free char *copy = NULL;
	size_t at = page->count;
	char *json;

	if ((*page->after && compare(page, key, page->after) <= 0) ||
	    (page->ceiling && compare(page, key, page->ceiling) >= 0))
		return 0;
	if (!(copy = strdup(key)) || !(json = to_json(print, item)))
		return api_no_memory(err);
	for (; at > 0 && compare(page, page->items[at - 1].key, key) > 0; at--)
		page->items[at] = page->items[at - 1];
	page->items[at] = (struct page_item){ copy, json };
	copy = NULL;
	page->count++;
	page->size += size_of(&page->items[at]);
	while (page->count > page->limit || (page->count > 1 && page->size > PAGE_MAX_SIZE))
		drop_last(page);
	return 0;
}

static void print_message(FILE *out, const void *message)
{
	json_print_message(out, message);
}

int page_add(struct page *page, const ProtobufCMessage *item, struct error *err)
{
	auto_free char *key = key_of(item);

	return key ? page_offer(page, key, print_message, item, err) : api_no_memory(err);
}

char *page_cursor(const struct page *page)
{
	const char *key = page->items[page->count - 1].key;
	char *cursor = calloc(BASE16_ENCODE_LENGTH(strlen(key)) + 1, 1);

	if (cursor)
		base16_encode_update(cursor, strlen(key), (const uint8_t *)key);
	return cursor;
}

void page_print_items(FILE *out, const struct page *page)
{
	(void)fputc('[', out);
	for (size_t i = 0; i < page->count; i++) {
		(void)fputs(i ? "," : "", out);
		(void)fputs(page->items[i].json, out);
	}
	(void)fputc(']', out);
}

int page_print(FILE *out, const struct page *page, struct error *err)
{
	auto_free char *cursor = page->ceiling ? page_cursor(page) : NULL;

	if (page->ceiling && !cursor)
		return api_no_memory(err);
	(void)fputs("{\"items\": ", out);
	page_print_items(out, page);
	if (cursor)
		(void)fprintf(out, ", \"next\": \"%s\"}", cursor);
	else
		(void)fputs(", \"next\": null}", out);
	return 0;
}
