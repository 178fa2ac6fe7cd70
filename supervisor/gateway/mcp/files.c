#include "supervisor/gateway/mcp/files.h"

#include "common/fs.h"
#include "common/text.h"

#include <inttypes.h>
#include <sys/param.h>

#define MIN_READ 4		 /* Any one character. */
#define MAX_IN_FRAME (256 * KIB) /* More goes by a pipe. */
#define READ_COST 13		 /* For each byte: itself, and escaped in a buffer that doubles. */

int mcp_get(struct mcp_use *use, char *path, uint64_t offset, size_t length, struct part *ret,
	    struct error *err)
{
	FileGet wanted = FILE_GET__INIT;

	wanted.path = path;
	wanted.offset = offset;
	wanted.length = length;
	ret->bytes.limit = MAX(length, 8);
	if (mcp_start(use, MCP_CALL(GET, get, &wanted), err) < 0)
		return -1;
	do {
		if (mcp_next(use, NO_DEADLINE, err) < 0 ||
		    mcp_keep(use, &ret->bytes, use->dialogue.answer->data, err) < 0)
			return -1;
	} while (!dialogue_ended(&use->dialogue));
	ret->data = ret->bytes.data ? ret->bytes.data : "";
	ret->entry = use->dialogue.answer->entry;
	return ret->entry ? 0 : dialogue_malformed(err);
}

/* The kinds that models take, by their first bytes. In a pattern, ? is any byte. */
static const char *image_type(const char *data, size_t size)
{
	static const char *const kinds[][2] = {
		{ "\x89PNG\r\n\x1a\n", "image/png" },
		{ "\xff\xd8\xff", "image/jpeg" },
		{ "GIF87a", "image/gif" },
		{ "GIF89a", "image/gif" },
		{ "RIFF????WEBP", "image/webp" },
	};

	for (size_t i = 0; i < ARRAY_LEN(kinds); i++) {
		const char *pattern = kinds[i][0];
		size_t n = 0;

		while (n < size && pattern[n] && (pattern[n] == '?' || pattern[n] == data[n]))
			n++;
		if (!pattern[n])
			return kinds[i][1];
	}
	return NULL;
}

static bool is_utf8(const char *data, size_t size)
{
	for (size_t i = 0, length; i < size; i += length)
		if (!(length = data[i] & 0x80 ? text_char_length_within(data + i, size - i) : 1))
			return false;
	return true;
}

static void add_encoded(struct mcp_use *use, const struct part *part, const char *end)
{
	json_print_bytes(use->out, part->data, part->bytes.size);
	(void)fputs(end, use->out);
}

static void add_blob(struct mcp_use *use, const struct part *part)
{
	(void)fputs("\"resource\": {\"uri\": \"urn:sha256:", mcp_begin_block(use, "resource"));
	json_print_escaped(use->out, part->entry->sha256, strlen(part->entry->sha256));
	(void)fputs("\", \"mimeType\": \"application/octet-stream\", \"blob\": ", use->out);
	add_encoded(use, part, "}}");
}

/* Returns how many of the bytes it gave. */
static size_t add_part(struct mcp_use *use, const ToolRead *asked, const struct part *part)
{
	const char *data = part->data;
	size_t size = part->bytes.size;
	const char *image = asked->offset == 0 ? image_type(data, size) : NULL;

	if (asked->encoding == TOOL_ENCODING__BASE64) {
		(void)fputs("\"text\": ", mcp_begin_block(use, "text"));
		add_encoded(use, part, "}");
	} else if (image && size >= part->entry->size) {
		(void)fprintf(mcp_begin_block(use, "image"),
			      "\"mimeType\": \"%s\", \"data\": ", image);
		add_encoded(use, part, "}");
	} else if (image || memchr(data, '\0', size)) {
		add_blob(use, part);
		mcp_note(use, image ? "An image is shown only if it is read whole, so up to 1 MiB. "
				      "To see this one, make a smaller copy with exec."
				    : "This is binary data. Look into it with exec, or give "
				      "`encoding` \"base64\".");
	} else {
		if (size >= MIN_READ && asked->offset + size < part->entry->size)
			size -= output_unfinished(data, size);
		mcp_add_text(use, data, size);
		if (!is_utf8(data, size))
			mcp_note(use, "Bytes that are not UTF-8 are shown as U+FFFD. For the exact "
				      "ones, give `encoding` \"base64\".");
	}
	return size;
}

int mcp_read(struct mcp_use *use, const void *arguments, struct error *err)
{
	const ToolRead *asked = arguments;
	const uint64_t length = asked->length ? MIN(asked->length, MCP_MAX_READ) : MCP_MAX_READ;
	auto_part struct part part = { 0 };
	uint64_t end;

	if (mcp_get(use, asked->path, asked->offset, length, &part, err) < 0 ||
	    mcp_charge(use, READ_COST * part.bytes.size, err) < 0)
		return -1;
	end = asked->offset + add_part(use, asked, &part);
	if (end < part.entry->size)
		mcp_note(use,
			 "The file has %" PRIu64 " bytes. For the next part, give `offset` %" PRIu64
			 ".",
			 part.entry->size, end);
	else if (part.bytes.size == 0)
		mcp_note(use, "The file has %" PRIu64 " bytes.", part.entry->size);
	mcp_end_content(use);
	return 0;
}

/* If the worker stops reading, the last answer says why. */
static int send_by_pipe(struct mcp_use *use, const ProtobufCBinaryData *data, struct error *err)
{
	struct dialogue *dialogue = &use->dialogue;
	int result;

	while (!dialogue_ended(dialogue) && dialogue->fds.count == 0)
		if (mcp_next(use, NO_DEADLINE, err) < 0)
			return -1;
	if (dialogue->fds.count == 0)
		return dialogue_malformed(err);
	result = fs_write_all(dialogue->fds.fd[0], data->data, data->len);
	frame_fds_done(&dialogue->fds);
	if (result < 0 && errno != EPIPE)
		return fail(err, ERR_UNAVAILABLE, "cannot send the content: %m; try again");
	dialogue_send_end(dialogue);
	return 0;
}

int mcp_put(struct mcp_use *use, FilePut request, FileResult *result, struct error *err)
{
	const ProtobufCBinaryData data = request.data;
	Call *call = MCP_CALL(PUT, put, &request);
	const Answer *answer;

	request.size = data.len;
	if (data.len > MAX_IN_FRAME) {
		request.more = call->descriptors = true;
		request.data.len = 0;
	}
	if (mcp_start(use, call, err) < 0 || (request.more && send_by_pipe(use, &data, err) < 0) ||
	    !(answer = mcp_finish(use, err)))
		return -1;
	if (!answer->entry)
		return dialogue_malformed(err);
	result->path = answer->entry->path;
	result->size = answer->entry->size;
	return mcp_give(use, &result->base);
}

int mcp_write(struct mcp_use *use, const void *arguments, struct error *err)
{
	const ToolWrite *asked = arguments;
	const json_t *content = json_object_get(use->arguments, "content");
	FileResult result = FILE_RESULT__INIT;
	FilePut request = FILE_PUT__INIT;
	auto_free void *decoded = NULL;

	request.path = asked->path;
	request.append = asked->append;
	if (asked->encoding == TOOL_ENCODING__BASE64) {
		const char *text = mcp_string(use->arguments, "content");
		const bool ok = text && decode_field(&request.base,
						     decode_find(&file_put__descriptor, "data"),
						     text, err) == 0;

		decoded = request.data.data;
		if (!ok)
			return fail(err, ERR_INVALID_ARGUMENT,
				    "`content` must be base64, with its padding");
	} else {
		request.data.data = (uint8_t *)json_string_value(content);
		request.data.len = json_string_length(content);
	}
	return mcp_put(use, request, &result, err);
}
