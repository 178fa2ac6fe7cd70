#include "supervisor/bucket/request.h"

#include <ctype.h>
#include <limits.h>
#include <stdio.h>

#define BIT(parameter) (1U << (parameter))

static const char *const parameter_names[S3_PARAMETERS] = {
	"delimiter",  "encoding-type", "marker",   "max-keys",
	"partNumber", "prefix",	       "uploadId", "uploads",
};

/* Other metadata is not passed on: with some of it, MinIO unpacks an object outside the prefix. */
const char *const s3_header_names[S3_HEADERS] = {
	"content-type",
	"host",
	"range",
	"x-amz-content-sha256",
	"x-amz-copy-source",
	"x-amz-copy-source-range",
	"x-amz-date",
	"x-amz-meta-atime",
	"x-amz-meta-ctime",
	"x-amz-meta-mode",
	"x-amz-meta-mtime",
	"x-amz-metadata-directive",
};

/* The calls on an object, by the parameters that they have. */
static const struct {
	enum http_method method;
	unsigned parameters;
} object_calls[] = {
	{ HTTP_HEAD },
	{ HTTP_GET },
	{ HTTP_PUT },
	{ HTTP_DELETE },
	{ HTTP_POST, BIT(S3_UPLOADS) },
	{ HTTP_PUT, BIT(S3_UPLOAD_ID) | BIT(S3_PART_NUMBER) },
	{ HTTP_POST, BIT(S3_UPLOAD_ID) },
	{ HTTP_DELETE, BIT(S3_UPLOAD_ID) },
};

#define LISTING (BIT(S3_DELIMITER) | BIT(S3_MARKER) | BIT(S3_MAX_KEYS) | BIT(S3_PREFIX))

/* Parsing */

struct span {
	char *start;
	size_t size;
};

/* The parser is given a whole head, so each part comes in one piece. */
struct parts {
	struct span target, name, headers[S3_HEADERS];
	bool awaits_continue, is_whole;
};

static bool is_named(struct span span, const char *name)
{
	return span.size == strlen(name) && strncasecmp(span.start, name, span.size) == 0;
}

static int on_target(http_parser *parser, const char *start, size_t size)
{
	((struct parts *)parser->data)->target = (struct span){ (char *)start, size };
	return 0;
}

static int on_name(http_parser *parser, const char *start, size_t size)
{
	((struct parts *)parser->data)->name = (struct span){ (char *)start, size };
	return 0;
}

static int on_value(http_parser *parser, const char *start, size_t size)
{
	struct parts *parts = parser->data;

	parts->awaits_continue |= is_named(parts->name, "expect");
	for (size_t i = 0; i < S3_HEADERS; i++) {
		if (size == 0 || !is_named(parts->name, s3_header_names[i]))
			continue;
		if (parts->headers[i].start)
			return -1;
		parts->headers[i] = (struct span){ (char *)start, size };
	}
	return 0;
}

static int on_blank_line(http_parser *parser)
{
	((struct parts *)parser->data)->is_whole = true;
	return 2; /* Stops the parser. */
}

bool s3_decode(char *text)
{
	char *out = text;

	for (; *text; out++) {
		if (*text != '%') {
			*out = *text++;
			continue;
		}
		if (!isxdigit((unsigned char)text[1]) || !isxdigit((unsigned char)text[2]))
			return false;
		*out = (char)strtol((char[]){ text[1], text[2], '\0' }, NULL, 16);
		if (!*out)
			return false;
		text += 3;
	}
	*out = '\0';
	return true;
}

static const char *parse_path(char *path)
{
	static const char start[] = "/" S3_ALIAS "/";

	if (streq(path, "/" S3_ALIAS))
		return "";
	return starts_with(path, start) && s3_decode(path) ? path + strlen(start) : NULL;
}

static bool parse_query(char *query, struct s3_request *request)
{
	while (query) {
		char *value = strsep(&query, "&");
		const char *name = strsep(&value, "=");
		size_t i = 0;

		while (i < S3_PARAMETERS && !streq(name, parameter_names[i]))
			i++;
		if (i == S3_PARAMETERS || request->parameters[i] || (value && !s3_decode(value)))
			return false;
		request->parameters[i] = value ? value : "";
	}
	return true;
}

/* As it is signed: one space for any run of blanks, and none at an end. */
static char *parse_value(struct span value)
{
	char *out = value.start;

	for (const char *in = value.start; in < value.start + value.size; in++) {
		if (isblank((unsigned char)*in)) {
			if (out > value.start && out[-1] != ' ')
				*out++ = ' ';
		} else if (iscntrl((unsigned char)*in)) {
			return NULL;
		} else {
			*out++ = *in;
		}
	}
	out[out > value.start && out[-1] == ' ' ? -1 : 0] = '\0';
	return value.start;
}

static bool parse_headers(const struct parts *parts, struct s3_request *request)
{
	for (size_t i = 0; i < S3_HEADERS; i++) {
		char *value;

		if (!parts->headers[i].start)
			continue;
		value = parse_value(parts->headers[i]);
		request->headers[i] = value && i == S3_COPY_SOURCE ? parse_path(value) : value;
		if (!request->headers[i])
			return false;
	}
	return true;
}

bool s3_request_parse(char *head, size_t size, struct s3_request *ret)
{
	static const http_parser_settings settings = { .on_url = on_target,
						       .on_header_field = on_name,
						       .on_header_value = on_value,
						       .on_headers_complete = on_blank_line };
	struct parts parts = { 0 };
	http_parser parser = { .data = &parts };
	char *query;

	http_parser_init(&parser, HTTP_REQUEST);
	if (http_parser_execute(&parser, &settings, head, size) != size || !parts.is_whole ||
	    parser.http_errno != HPE_OK || parser.uses_transfer_encoding)
		return false;
	query = parts.target.start;
	query[parts.target.size] = '\0';
	*ret = (struct s3_request){
		.method = parser.method,
		.key = parse_path(strsep(&query, "?")),
		.length = parser.content_length == ULLONG_MAX ? 0 : parser.content_length,
		.awaits_continue = parts.awaits_continue,
	};
	return ret->key && parse_query(query, ret) && parse_headers(&parts, ret);
}

/* Judging */

/* A server, or a proxy before it, may read a key as a path. Some take '\' for '/'. */
static bool stays_under(const char *key, const char *prefix)
{
	if (!starts_with(key, prefix) || strlen(key) > S3_MAX_KEY || *key == '/' ||
	    strstr(key, "//"))
		return false;
	while (*key) {
		size_t size = strcspn(key, "/\\");

		if ((size == 1 || size == 2) && strspn(key, ".") == size)
			return false;
		key += size + (key[size] != '\0');
	}
	return true;
}

static bool is_object_under(const char *key, const char *prefix)
{
	return *key && stays_under(key, prefix);
}

static unsigned parameters_of(const struct s3_request *request)
{
	unsigned bits = 0;

	for (unsigned i = 0; i < S3_PARAMETERS; i++)
		bits |= request->parameters[i] ? BIT(i) : 0;
	return bits;
}

static bool is_object_call(const struct s3_request *request)
{
	for (size_t i = 0; i < ARRAY_LEN(object_calls); i++)
		if (object_calls[i].method == request->method &&
		    object_calls[i].parameters == parameters_of(request))
			return true;
	return false;
}

bool s3_request_allowed(const struct s3_request *request, const Bucket *bucket)
{
	const char *listed = request->parameters[S3_PREFIX];
	const char *source = request->headers[S3_COPY_SOURCE];
	const enum http_method method = request->method;

	if (!bucket->writable && method != HTTP_GET && method != HTTP_HEAD)
		return false;
	if (request->length > 0 && method != HTTP_PUT && method != HTTP_POST)
		return false;
	if (source && (method != HTTP_PUT || !is_object_under(source, bucket->prefix)))
		return false;
	if (*request->key)
		return is_object_call(request) && is_object_under(request->key, bucket->prefix);
	return method == HTTP_GET && !(parameters_of(request) & ~LISTING) &&
	       stays_under(listed ? listed : "", bucket->prefix);
}

bool s3_request_is_greeting(const struct s3_request *request)
{
	return request->method == HTTP_GET && !*request->key && parameters_of(request) == 0;
}

/* Writing */

static char *encode(char *out, const char *text, const char *plain)
{
	for (; *text; text++) {
		if (isalnum((unsigned char)*text) || strchr(plain, *text))
			*out++ = *text;
		else
			out += sprintf(out, "%%%02X", (unsigned char)*text);
	}
	*out = '\0';
	return out;
}

char *s3_request_target(const struct s3_request *request, const char *bucket)
{
	size_t size = strlen(bucket) + strlen(request->key) + 1;
	char *target, *end, before = '?';

	for (size_t i = 0; i < S3_PARAMETERS; i++)
		if (request->parameters[i])
			size += strlen(parameter_names[i]) + strlen(request->parameters[i]);
	target = malloc(size * strlen("%XX"));
	if (!target)
		return NULL;
	end = encode(stpcpy(target, "/"), bucket, "-._~");
	if (*request->key)
		end = encode(stpcpy(end, "/"), request->key, "-._~/");
	for (size_t i = 0; i < S3_PARAMETERS; i++) {
		if (!request->parameters[i])
			continue;
		end += sprintf(end, "%c%s=", before, parameter_names[i]);
		end = encode(end, request->parameters[i], "-._~");
		before = '&';
	}
	return target;
}
