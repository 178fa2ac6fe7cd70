/* JSON-RPC, the revisions, and the methods that are not about tools. */
#include "supervisor/gateway/mcp/request.h"

#include "common/paths.h"
#include "supervisor/gateway/mcp/cancel.h"
#include "supervisor/gateway/mcp/tools.h"

#include <nettle/base64.h>
#include <stdarg.h>

#define META "io.modelcontextprotocol/"
#define SERVER_INFO \
	"{\"name\": \"cubby\", \"title\": \"Cubby\", \"version\": \"" CUBBY_VERSION "\"}"
#define MAX_ID 1024
#define MAX_NAME 128
#define FRESH_MS 60000 /* The list of tools names templates, which may change. */

#define INTRODUCTION                                                                             \
	"\"capabilities\": {\"tools\": {}}, \"instructions\": \"A Cubby sandbox is a temporary " \
	"Linux computer, apart from the user's own. Its files stay from one call to the next, "  \
	"until it expires or is destroyed. Paths are relative to its workspace. While exec "     \
	"runs, other calls on that sandbox may fail as busy, so send them one after another.\""

/* The stateless one, then those with a handshake, newest first. */
static const char *const versions[] = { "2026-07-28", "2025-11-25", "2025-06-18", "2025-03-26",
					"2024-11-05" };

const char *mcp_string(const json_t *object, const char *key)
{
	const json_t *value = json_object_get(object, key);
	const char *text = json_string_value(value);

	return text && strlen(text) == json_string_length(value) ? text : NULL;
}

static bool has_handshake(const char *version)
{
	for (size_t i = 1; version && i < ARRAY_LEN(versions); i++)
		if (streq(version, versions[i]))
			return true;
	return false;
}

static void print_versions(FILE *out)
{
	for (size_t i = 0; i < ARRAY_LEN(versions); i++)
		(void)fprintf(out, "%s\"%s\"", i ? ", " : "[", versions[i]);
	(void)fputc(']', out);
}

static const char *version_in_body(const struct mcp_request *request)
{
	return mcp_string(json_object_get(request->params, "_meta"), META "protocolVersion");
}

static const char *version_in_header(const struct mcp_request *request)
{
	return request->headers ? request->headers->version : NULL;
}

static const char *version_asked(const struct mcp_request *request)
{
	return version_in_body(request) ? version_in_body(request) : version_in_header(request);
}

static FILE *begin_reply(struct mcp_request *request, const char *member, char **text, size_t *size)
{
	FILE *out = open_memstream(text, size);

	if (!out)
		return NULL;
	(void)fputs("{\"jsonrpc\": \"2.0\", \"id\": ", out);
	(void)json_dumpf(request->id ? request->id : json_null(), out, JSON_ENCODE_ANY);
	(void)fprintf(out, ", \"%s\": {", member);
	return out;
}

static bool end_reply(FILE *out)
{
	const bool failed = fputs("}}\n", out) == EOF || ferror(out);

	return fclose(out) == 0 && !failed;
}

int mcp_refuse(struct mcp_request *request, enum mcp_error code, const char *format, ...)
{
	char message[sizeof(struct error) + 64];
	va_list args;
	FILE *out;

	va_start(args, format);
	(void)vsnprintf(message, sizeof message, format, args);
	va_end(args);
	request->error = code;
	out = begin_reply(request, "error", &request->reply, &request->reply_size);
	if (!out)
		return -1;
	(void)fprintf(out, "\"code\": %d, \"message\": ", code);
	json_print_string(out, message);
	if (code == MCP_UNSUPPORTED_VERSION) {
		(void)fputs(", \"data\": {\"requested\": \"", out);
		json_print_escaped(out, version_asked(request),
				   strnlen(version_asked(request), MAX_NAME));
		(void)fputs("\", \"supported\": ", out);
		print_versions(out);
		(void)fputc('}', out);
	}
	if (!end_reply(out)) {
		free(request->reply);
		request->reply = NULL;
	}
	return -1;
}

bool mcp_id_ok(const json_t *id)
{
	return json_is_integer(id) || (json_is_string(id) && json_string_length(id) <= MAX_ID);
}

static int read_envelope(struct mcp_request *request)
{
	json_t *message = request->message, *id = json_object_get(message, "id");
	const char *protocol = mcp_string(message, "jsonrpc");

	if (!json_is_object(message))
		return mcp_refuse(request, MCP_INVALID_REQUEST,
				  "a message is one JSON object; there are no batches");
	if (!json_object_get(message, "method") &&
	    (json_object_get(message, "result") || json_object_get(message, "error")))
		return 0; /* A response, to nothing that was asked. */
	if (id && !mcp_id_ok(id))
		return mcp_refuse(request, MCP_INVALID_REQUEST,
				  "`id` is a whole number, or a string of up to %d bytes", MAX_ID);
	request->id = id;
	request->method = mcp_string(message, "method");
	request->params = json_object_get(message, "params");
	if (!protocol || !streq(protocol, "2.0") || !request->method)
		return mcp_refuse(request, MCP_INVALID_REQUEST,
				  "a message needs \"jsonrpc\": \"2.0\" and a `method`");
	if (id && request->params && !json_is_object(request->params) &&
	    !json_is_null(request->params))
		return mcp_refuse(request, MCP_INVALID_PARAMS, "`params` must be an object");
	return 0;
}

/* Blanks may follow a header's value, and a name may be written as =?base64?...?= */
static bool repeats(const char *header, const char *value, bool may_be_encoded)
{
	char encoded[BASE64_ENCODE_RAW_LENGTH(MAX_NAME) + 16] = "=?base64?";

	if (!header || !value)
		return !header && !value;
	if (may_be_encoded && starts_with(header, encoded) && strlen(value) <= MAX_NAME) {
		base64_encode_raw(strchr(encoded, '\0'), strlen(value), (const uint8_t *)value);
		(void)stpcpy(strchr(encoded, '\0'), "?=");
		value = encoded;
	}
	if (!starts_with(header, value))
		return false;
	header += strlen(value);
	return !header[strspn(header, " \t")];
}

static int mismatch(struct mcp_request *request, const char *header)
{
	return mcp_refuse(request, MCP_HEADER_MISMATCH,
			  "the header %s must be given, and say what the body does", header);
}

static int check_stateless(struct mcp_request *request)
{
	const json_t *meta = json_object_get(request->params, "_meta");
	const struct mcp_headers *headers = request->headers;
	const char *version = version_in_body(request);

	if (headers && version && !repeats(headers->version, version, false))
		return mismatch(request, "MCP-Protocol-Version");
	if (version_asked(request) && !streq(version_asked(request), versions[0]))
		return mcp_refuse(request, MCP_UNSUPPORTED_VERSION, "Unsupported protocol version");
	if (!version || !json_is_object(json_object_get(meta, META "clientCapabilities")))
		return mcp_refuse(request, MCP_INVALID_PARAMS,
				  "`params._meta` needs " META "protocolVersion and " META
				  "clientCapabilities");
	if (headers && !repeats(headers->method, request->method, false))
		return mismatch(request, "Mcp-Method");
	if (headers && streq(request->method, "tools/call") &&
	    !repeats(headers->name, mcp_string(request->params, "name"), true))
		return mismatch(request, "Mcp-Name");
	return 0;
}

/* A client may open a handshake with any version, and is then told one that it can have. */
static bool is_stateless(const struct mcp_request *request)
{
	const char *body = version_in_body(request), *header = version_in_header(request);

	if (!body && streq(request->method, "initialize"))
		return false;
	return (body && !has_handshake(body)) || (header && !has_handshake(header)) ||
	       (!body && !header && streq(request->method, "server/discover"));
}

void mcp_parse(struct mcp_request *request, const char *text, size_t size)
{
	struct error err;

	request->message = decode_parse(text, size, &err);
	if (!request->message)
		(void)mcp_refuse(request, MCP_PARSE_ERROR, "%s", err.message);
	else if (read_envelope(request) == 0 && request->id &&
		 (request->stateless = is_stateless(request)))
		(void)check_stateless(request);
}

static int initialize(struct mcp_request *request, FILE *out)
{
	const char *asked = mcp_string(request->params, "protocolVersion");

	if (!asked)
		return mcp_refuse(request, MCP_INVALID_PARAMS, "give `protocolVersion`");
	(void)fprintf(out, "\"protocolVersion\": \"%s\", \"serverInfo\": %s, %s",
		      has_handshake(asked) ? asked : versions[1], SERVER_INFO, INTRODUCTION);
	return 0;
}

static int discover(struct mcp_request *request, FILE *out)
{
	(void)request;
	(void)fputs(INTRODUCTION ", \"supportedVersions\": ", out);
	print_versions(out);
	return 0;
}

enum { HANDSHAKE = 1, STATELESS = 2, CACHED = 4, WAITS = 8 };

static const struct method {
	const char *name;
	int (*answer)(struct mcp_request *request, FILE *out); /* Writes the result's members. */
	unsigned flags;
} methods[] = {
	{ "tools/call", mcp_call_tool, HANDSHAKE | STATELESS | WAITS },
	{ "tools/list", mcp_list_tools, HANDSHAKE | STATELESS | WAITS | CACHED },
	{ "server/discover", discover, STATELESS | CACHED },
	{ "initialize", initialize, HANDSHAKE },
	{ "ping", NULL, HANDSHAKE },
};

static const struct method *find_method(const struct mcp_request *request)
{
	for (size_t i = 0; i < ARRAY_LEN(methods); i++)
		if (streq(methods[i].name, request->method) &&
		    (methods[i].flags & (request->stateless ? STATELESS : HANDSHAKE)))
			return &methods[i];
	return NULL;
}

bool mcp_may_wait(const struct mcp_request *request)
{
	const struct method *method = request->id && !request->error ? find_method(request) : NULL;

	return method && (method->flags & WAITS);
}

static void give_result(struct mcp_request *request, const struct method *method)
{
	auto_free char *text = NULL;
	size_t size;
	FILE *out = begin_reply(request, "result", &text, &size);
	bool whole;

	if (out && request->stateless)
		(void)fputs("\"resultType\": \"complete\", \"_meta\": {\"" META
			    "serverInfo\": " SERVER_INFO "}, ",
			    out);
	if (out && request->stateless && (method->flags & CACHED))
		(void)fprintf(out, "\"ttlMs\": %d, \"cacheScope\": \"private\", ", FRESH_MS);
	if (out && method->answer)
		(void)method->answer(request, out);
	whole = out && end_reply(out);
	if (request->error || request->cancelled)
		return;
	if (!whole) {
		(void)mcp_refuse(request, MCP_INTERNAL_ERROR, "unavailable: out of memory");
		return;
	}
	request->reply = text;
	request->reply_size = size;
	text = NULL;
}

void mcp_answer(struct mcp_request *request)
{
	if (request->error || !request->method)
		return;
	if (!request->id) {
		if (streq(request->method, "notifications/cancelled"))
			mcp_cancel(request);
	} else if (find_method(request)) {
		give_result(request, find_method(request));
	} else {
		(void)mcp_refuse(request, MCP_METHOD_NOT_FOUND,
				 "there is no method \"%.80s\"; this server has only tools",
				 request->method);
	}
}

void mcp_request_done(struct mcp_request *request)
{
	mcp_forbid_cancel(request);
	json_decref(request->message);
	free(request->reply);
}
