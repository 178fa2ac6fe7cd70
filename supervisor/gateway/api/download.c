/* Bytes to the client: files and archives. */
#include "supervisor/gateway/api/api.h"
#include "supervisor/gateway/api/range.h"

#include <inttypes.h>

#define NAME_TEXT (3 * (NAME_MAX + 16))

/* A sandbox chose the bytes and the name, so a browser must run neither on the API's origin. */
static void add_download_headers(struct exchange *exchange, const char *name)
{
	char encoded[NAME_TEXT], value[2 * NAME_TEXT + 64];

	(void)api_encode(name, "-._", encoded, sizeof encoded);
	(void)snprintf(value, sizeof value, "attachment; filename=\"%s\"; filename*=UTF-8''%s",
		       encoded, encoded);
	exchange_add_header(exchange, "Content-Disposition", value);
	exchange_add_header(exchange, "Content-Security-Policy", "sandbox; default-src 'none'");
}

/* No reply has a validator, so no If-Range can match. */
static struct range wanted_range(const struct exchange *exchange)
{
	return range_parse(
		exchange_header(exchange, "If-Range") ? NULL : exchange_header(exchange, "Range"));
}

/* Adds the headers, and returns the status; or replies 416, and returns 0. */
static unsigned describe(struct exchange *exchange, const FileEntry *entry, struct range *range)
{
	struct error err;
	char text[80];

	exchange_add_header(exchange, "Accept-Ranges", "bytes");
	if (!range_fit(range, entry->size)) {
		(void)snprintf(text, sizeof text, "bytes */%" PRIu64, entry->size);
		exchange_add_header(exchange, "Content-Range", text);
		error_set(&err, ERR_INVALID_ARGUMENT,
			  "the file has %" PRIu64 " bytes; ask for a range within them",
			  entry->size);
		(void)exchange_reply_error(exchange, 416, &err);
		return 0;
	}
	add_download_headers(exchange, entry->name);
	if (!range->asked)
		return 200;
	(void)snprintf(text, sizeof text, "bytes %" PRIu64 "-%" PRIu64 "/%" PRIu64, range->offset,
		       range->offset + range->length - 1, entry->size);
	exchange_add_header(exchange, "Content-Range", text);
	return 206;
}

/* Not by `stat`: reading nothing is judged by the rules for reading, and fails as reading would. */
static const FileEntry *measure(struct api_request *request, FileGet get, struct error *err)
{
	get.offset = INT64_MAX;
	request->call = API_CALL(request->call.sandbox, GET, get, &get);
	if (api_ask(request, err) < 0)
		return NULL;
	if (!request->dialogue.answer->entry)
		(void)dialogue_malformed(err);
	return request->dialogue.answer->entry;
}

int api_serve_head(struct api_request *request, struct error *err)
{
	const FileEntry *entry = measure(request, *(FileGet *)request->own, err);
	struct range range = wanted_range(request->exchange);
	unsigned status;

	if (!entry)
		return -1;
	status = describe(request->exchange, entry, &range);
	return status ? exchange_begin(request->exchange, status, BYTES_TYPE, range.length, err)
		      : 0;
}

static int send_file(struct api_request *request, struct range range, api_step *check,
		     struct error *err)
{
	struct exchange *exchange = request->exchange;
	auto_close int pipe = -1;
	const Answer *answer;
	unsigned status;

	if (api_start(request, NULL, err) < 0 || api_await_descriptor(request, &pipe, err) < 0 ||
	    (check && check(request, err) < 0))
		return -1;
	answer = request->dialogue.answer;
	if (!answer->entry)
		return dialogue_malformed(err);
	if (range_fit(&range, answer->entry->size) && pipe < 0 && answer->data.len < range.length)
		return fail(err, ERR_UNAVAILABLE, "the file shrank while it was read; try again");
	status = describe(exchange, answer->entry, &range);
	if (!status)
		return 0;
	if (pipe < 0)
		return exchange_reply(exchange, status, BYTES_TYPE, answer->data.data,
				      range.length);
	if (exchange_begin(exchange, status, BYTES_TYPE, range.length, err) < 0 ||
	    exchange_write_from(exchange, pipe, err) < 0)
		return -1;
	return api_finish(request, err);
}

int api_get(struct api_request *request, FileGet get, api_step *check, struct error *err)
{
	struct range range = wanted_range(request->exchange);

	if (range.suffix) {
		const FileEntry *entry = measure(request, get, err);

		if (!entry)
			return -1;
		if (!range_fit(&range, entry->size))
			return (int)describe(request->exchange, entry, &range);
	}
	get.offset = range.offset;
	get.length = range.asked ? range.length : 0;
	request->call = API_CALL(request->call.sandbox, GET, get, &get);
	request->call.descriptors = true;
	request->call.describe = check != NULL;
	return send_file(request, range, check, err);
}

int api_serve_get(struct api_request *request, struct error *err)
{
	return api_get(request, *(FileGet *)request->own, NULL, err);
}

void api_choose_format(ExportCall *export)
{
	if (export->format == FILES_FORMAT__FILES_FORMAT_STREAM)
		export->format = FILES_FORMAT__FILES_FORMAT_TAR_GZIP;
}

/* Makes the request's call, which is an export. The archive is whole before a byte is sent. */
static int fetch_archive(struct api_request *request, int *ret_fd, struct error *err)
{
	request->call.descriptors = true;
	if (api_start(request, NULL, err) < 0 || api_await_descriptor(request, ret_fd, err) < 0)
		return -1;
	return api_finish(request, err);
}

static int send_archive(struct api_request *request, int *fd, const char *name, FilesFormat format,
			struct error *err)
{
	char ending[ENUM_TEXT], filename[NAME_MAX];
	const off_t size = lseek(*fd, 0, SEEK_END);

	if (size < 0)
		return dialogue_malformed(err);
	(void)snprintf(filename, sizeof filename, "%.80s.%s", name,
		       format == FILES_FORMAT__FILES_FORMAT_STREAM
			       ? "tar"
			       : json_format_enum(&files_format__descriptor, format, ending));
	add_download_headers(request->exchange, filename);
	return exchange_reply_file(request->exchange, 200, BYTES_TYPE, take_fd(fd), 0,
				   (uint64_t)size);
}

int api_export(struct api_request *request, ExportCall *export, struct error *err)
{
	auto_close int archive = -1;

	request->call = API_CALL(request->call.sandbox, EXPORT, export, export);
	if (fetch_archive(request, &archive, err) < 0)
		return -1;
	return send_archive(request, &archive, request->call.sandbox, export->format, err);
}

int api_serve_archive(struct api_request *request, struct error *err)
{
	api_choose_format(request->own);
	return api_export(request, request->own, err);
}

/* HTTP cannot tell that the client has stored a reply, so the files outlast the sandbox. */
int api_serve_collect(struct api_request *request, struct error *err)
{
	ExpireCall expire = EXPIRE_CALL__INIT;
	ExportCall *export = request->own;
	auto_close int archive = -1;

	api_choose_format(export);
	if (fetch_archive(request, &archive, err) < 0)
		return -1;
	expire.keep_ms = request->options->keep_ms;
	request->call = API_CALL(request->call.sandbox, EXPIRE, expire, &expire);
	if (api_ask(request, err) < 0)
		return -1;
	return send_archive(request, &archive, request->call.sandbox, export->format, err);
}

int api_serve_stored_archive(struct api_request *request, struct error *err)
{
	ExportStoredCall wanted = EXPORT_STORED_CALL__INIT;
	StoredName name = STORED_NAME__INIT;
	auto_close int archive = -1;

	name.kind = request->options->kind;
	name.id = request->options->id;
	wanted.name = &name;
	api_choose_format(wanted.export = request->also);
	request->call.export_stored = &wanted;
	if (fetch_archive(request, &archive, err) < 0)
		return -1;
	return send_archive(request, &archive, name.id, wanted.export->format, err);
}
