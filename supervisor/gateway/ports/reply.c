#include "supervisor/gateway/ports/reply.h"

#include "supervisor/gateway/ports/fields.h"

#include <limits.h>
#include <strings.h>
#include <sys/param.h>

enum { HAS_BODY, HAS_NO_BODY, IS_UPGRADE }; /* What on_headers_complete tells the parser. */

static void begin_message(struct app_reply *reply)
{
	http_parser_init(&reply->parser, HTTP_RESPONSE);
	reply->parser.data = reply;
	reply->n_headers = reply->text_size = 0;
	reply->text[0] = '\0';
	reply->in_value = true;
}

void app_reply_init(struct app_reply *reply, bool to_head)
{
	reply->has_head = reply->complete = false;
	reply->to_head = to_head;
	reply->head_size = 0;
	begin_message(reply);
}

/* Names and values may come in parts. Each is followed by a NUL. */
static char *begin_text(struct app_reply *reply)
{
	reply->text[++reply->text_size] = '\0';
	return reply->text + reply->text_size;
}

static int add_text(struct app_reply *reply, const char *part, size_t size)
{
	if (reply->text_size + size + 2 > sizeof reply->text || memchr(part, '\0', size))
		return -1;
	*(char *)mempcpy(reply->text + reply->text_size, part, size) = '\0';
	reply->text_size += size;
	return 0;
}

/* These two also hear trailers, which are dropped. */
static int on_name(http_parser *parser, const char *part, size_t size)
{
	struct app_reply *reply = parser->data;

	if (reply->has_head)
		return 0;
	if (reply->in_value && reply->n_headers == REPLY_MAX_HEADERS)
		return -1;
	if (reply->in_value)
		reply->headers[reply->n_headers++] = (struct app_header){ begin_text(reply), "" };
	reply->in_value = false;
	return add_text(reply, part, size);
}

static int on_value(http_parser *parser, const char *part, size_t size)
{
	struct app_reply *reply = parser->data;

	if (reply->has_head)
		return 0;
	if (!reply->in_value)
		reply->headers[reply->n_headers - 1].value = begin_text(reply);
	reply->in_value = true;
	return add_text(reply, part, size);
}

/* Any other transfer coding would reach the client with nothing to name it. */
static bool header_ok(const struct app_header *header)
{
	const char *rest = header->value;
	struct span coding;

	if (!fields_is_token(header->name) || !fields_is_value(header->value))
		return false;
	return strcasecmp(header->name, "Transfer-Encoding") != 0 ||
	       (fields_lists(rest, "chunked") && fields_next(&rest, ',', &coding) && !*rest);
}

static int on_head(http_parser *parser)
{
	struct app_reply *reply = parser->data;
	const unsigned status = parser->status_code;

	if (parser->http_major != 1 || status < 100 || status > 599)
		return -1;
	for (size_t i = 0; i < reply->n_headers; i++)
		if (!header_ok(&reply->headers[i]))
			return -1;
	reply->status = status;
	reply->size = parser->flags & F_CONTENTLENGTH ? parser->content_length : REPLY_UNKNOWN_SIZE;
	reply->has_head = status == 101 || status >= 200;
	if (status == 101)
		return IS_UPGRADE;
	return reply->to_head || status < 200 || status == 204 || status == 304 ? HAS_NO_BODY
										: HAS_BODY;
}

static int on_body(http_parser *parser, const char *part, size_t size)
{
	struct app_reply *reply = parser->data;

	if (part != reply->body_end)
		memmove(reply->body_end, part, size);
	reply->body_end += size;
	return 0;
}

/* The pause keeps the parser from reading on into another message. */
static int on_end(http_parser *parser)
{
	struct app_reply *reply = parser->data;

	reply->complete = reply->has_head;
	http_parser_pause(parser, true);
	return 0;
}

static const http_parser_settings settings = {
	.on_header_field = on_name,
	.on_header_value = on_value,
	.on_headers_complete = on_head,
	.on_body = on_body,
	.on_message_complete = on_end,
};

static int hear_end(struct app_reply *reply, struct error *err)
{
	(void)http_parser_execute(&reply->parser, &settings, NULL, 0);
	if (reply->complete)
		return 0;
	return fail(err, ERR_UNAVAILABLE,
		    "the sandbox's server closed the connection before it had replied in full; "
		    "see its log");
}

static ssize_t parse(struct app_reply *reply, const char *data, size_t size, struct error *err)
{
	size_t n;

	if (!reply->has_head)
		size = MIN(size, REPLY_MAX_HEAD - reply->head_size);
	n = size ? http_parser_execute(&reply->parser, &settings, data, size) : 0;
	if (!reply->has_head)
		reply->head_size += n;
	if (size == 0 || reply->parser.http_errno == HPE_CB_header_field)
		return fail(
			err, ERR_UNAVAILABLE,
			"the sandbox's server sent more than 32 KiB of headers, or more than %d; "
			"have it send fewer",
			REPLY_MAX_HEADERS);
	if (reply->parser.http_errno != HPE_OK && reply->parser.http_errno != HPE_PAUSED)
		return fail(err, ERR_UNAVAILABLE,
			    "the sandbox's server did not reply in proper HTTP/1; for another "
			    "protocol, use `cubby forward`");
	if (reply->parser.http_errno == HPE_PAUSED && !reply->complete)
		begin_message(reply);
	return (ssize_t)n;
}

ssize_t app_reply_feed(struct app_reply *reply, char *data, size_t size, struct error *err)
{
	size_t done = 0;

	reply->body_end = data;
	if (size == 0)
		return hear_end(reply, err);
	while (done < size && !reply->complete) {
		ssize_t n = parse(reply, data + done, size - done, err);

		if (n < 0)
			return -1;
		done += (size_t)n;
	}
	if (reply->complete && reply->status == 101)
		(void)on_body(&reply->parser, data + done, size - done);
	return reply->body_end - data;
}

bool app_reply_lists(const struct app_reply *reply, const char *name, const char *item)
{
	for (size_t i = 0; i < reply->n_headers; i++)
		if (strcasecmp(reply->headers[i].name, name) == 0 &&
		    fields_lists(reply->headers[i].value, item))
			return true;
	return false;
}
