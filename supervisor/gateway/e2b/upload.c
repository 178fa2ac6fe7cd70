/* POST /files: one file as raw bytes, or a form of one or many. */
#include "supervisor/gateway/e2b/files.h"
#include "supervisor/gateway/e2b/gunzip.h"
#include "supervisor/gateway/e2b/parts.h"

#include <ctype.h>
#include <sys/param.h>

#define METADATA "X-Metadata-"
#define MAX_METADATA 256 /* More than a file can hold. */

struct form_limits {
	size_t files, rehearsed;
};

static const struct form_limits with_token = { 10000, 64 * MIB };
/* No memory can be charged to a signature, for the form or for the reply. */
static const struct form_limits with_signature = { 100, 128 * KIB };

struct upload {
	struct e2b_request *request;
	const struct form_limits *limits;
	const char *type;
	struct error *err; /* For add_metadata(). */
	FileAttribute items[MAX_METADATA], *metadata[MAX_METADATA];
	size_t n_metadata, written;

	struct api_source body;
	char *start; /* Of the body, as far as it was rehearsed. */
	size_t size, room;
	ProtobufCBinaryData beyond; /* The piece that did not fit there. */
	bool replayed;
};

static void upload_done(struct upload *upload)
{
	for (size_t i = 0; i < upload->n_metadata; i++)
		free(upload->items[i].key);
	free(upload->start);
}

static int add_metadata(void *context, const char *name, const char *value)
{
	struct upload *upload = context;
	FileAttribute *item = &upload->items[upload->n_metadata];

	if (strncasecmp(name, METADATA, strlen(METADATA)) != 0)
		return 0;
	name += strlen(METADATA);
	if (!*name || upload->n_metadata == MAX_METADATA)
		return fail(upload->err, ERR_INVALID_ARGUMENT,
			    "metadata has up to %d keys, and none is empty", MAX_METADATA);
	file_attribute__init(item);
	if (asprintf(&item->key, E2B_ATTRIBUTE "%s", name) < 0)
		return api_no_memory(upload->err);
	upload->metadata[upload->n_metadata++] = item;
	for (char *letter = item->key; *letter; letter++)
		*letter = (char)tolower((unsigned char)*letter);
	item->value = (ProtobufCBinaryData){ strlen(value), (uint8_t *)value };
	for (const FileAttribute *other = upload->items; other < item; other++)
		if (streq(other->key, item->key))
			return fail(upload->err, ERR_INVALID_ARGUMENT,
				    "the metadata key \"%.80s\" is given twice", name);
	return 0;
}

static int put_file(struct upload *upload, const char *path, struct api_source source,
		    struct error *err)
{
	struct api_request *api = &upload->request->api;
	FilePut put = FILE_PUT__INIT;
	struct json_object object;
	const Answer *answer;

	put.path = (char *)home_resolve(path);
	put.follow = true;
	put.attributes = upload->metadata;
	put.n_attributes = upload->n_metadata;
	api->call.describe = true;
	if (api_charge(api, err) < 0 || api_put(api, put, source, err) < 0)
		return -1;
	answer = api->dialogue.answer;
	if (!answer->sandbox || !answer->sandbox->environment)
		return dialogue_malformed(err);
	(void)fputc(upload->written++ ? ',' : '[', api->out);
	object = e2b_begin_entry(api->out, answer->sandbox, answer->entry, put.attributes,
				 put.n_attributes);
	json_add_string(&object, "type", "file");
	json_end(&object);
	return 0;
}

static int no_file(struct error *err)
{
	return fail(err, ERR_INVALID_ARGUMENT, "the form holds no part that is named \"file\"");
}

static int put_only_part(struct upload *upload, const char *path, struct error *err)
{
	auto_parts struct parts parts = { 0 };
	int found;

	if (parts_open(&parts, upload->type, upload->body, err) < 0 ||
	    (found = parts_next(&parts, err)) < 0)
		return -1;
	return found ? put_file(upload, path, parts_source(&parts, true), err) : no_file(err);
}

/* Keeps what it gives. At the limit it fails, and leaves the piece in `beyond`. */
static ssize_t record(void *context, const char **ret_piece, struct error *err)
{
	struct upload *upload = context;
	const ssize_t n = upload->body.read(upload->body.context, ret_piece, err);
	const size_t needed = upload->size + (size_t)MAX(n, 0);

	if (n <= 0)
		return n;
	if (needed > upload->limits->rehearsed) {
		upload->beyond = (ProtobufCBinaryData){ (size_t)n, (uint8_t *)*ret_piece };
		return fail(err, ERR_TRANSFER_TOO_LARGE, "the form is too long to rehearse");
	}
	if (needed > upload->room) {
		const size_t room = MIN(2 * needed, upload->limits->rehearsed);
		char *grown;

		if (upload->limits == &with_token &&
		    exchange_charge(upload->request->api.exchange, room - upload->room, err) < 0)
			return -1;
		if (!(grown = realloc(upload->start, room)))
			return api_no_memory(err);
		upload->start = grown;
		upload->room = room;
	}
	memcpy(upload->start + upload->size, *ret_piece, (size_t)n);
	upload->size = needed;
	return n;
}

static ssize_t replay(void *context, const char **ret_piece, struct error *err)
{
	struct upload *upload = context;
	struct api_source next = upload->beyond.len ? api_source_of(&upload->beyond) : upload->body;

	if (upload->replayed || upload->size == 0)
		return next.read(next.context, ret_piece, err);
	upload->replayed = true;
	*ret_piece = upload->start;
	return (ssize_t)upload->size;
}

typedef int file_taker(struct upload *upload, const char *path, struct api_source source,
		       struct error *err);

static int pass_over(struct upload *upload, const char *path, struct api_source source,
		     struct error *err)
{
	ssize_t n;

	(void)upload;
	while ((n = source.read(source.context, &path, err)) > 0)
		continue;
	return (int)n;
}

static int take_parts(struct upload *upload, struct api_source body, file_taker *take,
		      struct error *err)
{
	auto_parts struct parts parts = { 0 };
	size_t count = 0;
	int found;

	if (parts_open(&parts, upload->type, body, err) < 0)
		return -1;
	while ((found = parts_next(&parts, err)) > 0) {
		if (!*parts.form->filename)
			return fail(err, ERR_INVALID_ARGUMENT,
				    "a file in the form has no name; give it one, or give `path`");
		if (++count > upload->limits->files)
			return fail(err, ERR_INVALID_ARGUMENT,
				    "this form takes up to %zu files; send the rest in another",
				    upload->limits->files);
		if (take(upload, parts.form->filename, parts_source(&parts, false), err) < 0)
			return -1;
	}
	return found < 0 || count > 0 ? found : no_file(err);
}

/* Each file is a put of its own, so the form is first read through, and found to be whole. */
static int put_all_parts(struct upload *upload, struct error *err)
{
	if (take_parts(upload, (struct api_source){ record, upload }, pass_over, err) < 0 &&
	    upload->beyond.len == 0)
		return -1;
	return take_parts(upload, (struct api_source){ replay, upload }, put_file, err);
}

static int put_body(struct upload *upload, struct error *err)
{
	const struct exchange *exchange = upload->request->api.exchange;
	const char *path = exchange_parameter(exchange, "path") ?: "";

	if (exchange_lists(exchange, "Content-Type", FORM_TYPE))
		return *path ? put_only_part(upload, path, err) : put_all_parts(upload, err);
	if (*path && exchange_lists(exchange, "Content-Type", BYTES_TYPE))
		return put_file(upload, path, upload->body, err);
	return fail(err, ERR_INVALID_ARGUMENT,
		    "an upload is " FORM_TYPE ", or else " BYTES_TYPE " with `path`");
}

int e2b_serve_upload(struct e2b_request *request, struct error *err)
{
	struct exchange *exchange = request->api.exchange;
	const char *coding = exchange_header(exchange, "Content-Encoding") ?: "identity";
	__attribute__((cleanup(upload_done))) struct upload upload = {
		request,
		request->api.backend.signature ? &with_signature : &with_token,
		exchange_header(exchange, "Content-Type"),
		err,
		.body = api_body(&request->api),
	};
	auto_gunzip struct gunzip *gunzip = NULL;

	if (strcasecmp(coding, "gzip") == 0) {
		if (!(gunzip = gunzip_open(upload.body, err)))
			return -1;
		upload.body = gunzip_source(gunzip);
	} else if (strcasecmp(coding, "identity") != 0) {
		return e2b_refuse(err, "this Content-Encoding", "use gzip, or none");
	}
	if (exchange_each_header(exchange, add_metadata, &upload) < 0 || put_body(&upload, err) < 0)
		return -1;
	(void)fputc(']', request->api.out);
	return e2b_send(request, 200, err);
}
