/* Streamable HTTP. A reply is plain JSON, unless there is something to say before it. */
#include "common/hex.h"
#include "supervisor/gateway/api/api.h"
#include "supervisor/gateway/mcp/request.h"

#define SESSION_HEADER "Mcp-Session-Id"
#define SESSION_DIGITS 32
#define MAX_UNCHECKED (64 * KIB) /* A longer body is read only once the token is known good. */

struct post {
	struct mcp_request request; /* First, for post_of(). */
	struct exchange *exchange;
	bool streaming;
};

static struct post *post_of(struct mcp_request *request)
{
	return (struct post *)request;
}

static void post_done(struct post *post)
{
	mcp_request_done(&post->request);
}

static int begin_events(struct post *post, struct error *err)
{
	if (post->streaming)
		return 0;
	post->streaming = true;
	exchange_add_header(post->exchange, "X-Accel-Buffering", "no");
	return exchange_begin(post->exchange, 200, EVENTS_TYPE, EXCHANGE_UNKNOWN_SIZE, err);
}

static int write_text(struct post *post, const char *text, struct error *err)
{
	return exchange_write(post->exchange, text, strlen(text), err);
}

static int send_event(struct post *post, const char *text, struct error *err)
{
	if (write_text(post, "data: ", err) < 0 ||
	    exchange_write(post->exchange, text, strcspn(text, "\n"), err) < 0)
		return -1;
	return write_text(post, "\n\n", err);
}

static int notify(struct mcp_request *request, const char *text, struct error *err)
{
	struct post *post = post_of(request);

	if (!exchange_lists(post->exchange, "Accept", EVENTS_TYPE))
		return 0;
	if (begin_events(post, err) < 0)
		return -1;
	return text ? send_event(post, text, err) : write_text(post, ":\n\n", err);
}

static int charge(struct mcp_request *request, size_t size, struct error *err)
{
	return exchange_charge(post_of(request)->exchange, size, err);
}

static int locate(struct mcp_request *request, const Token *link, char url[MCP_URL_TEXT],
		  struct error *err)
{
	return api_link_url(post_of(request)->exchange, link, url, MCP_URL_TEXT, err);
}

static const struct mcp_transport transport = { notify, charge, locate };

/* A misspelt pin must not leave a model free. */
static int read_parameter(void *context, const char *name, const char *value)
{
	struct mcp_request *request = context;
	const char **slot = streq(name, "sandbox")    ? &request->pin->sandbox
			    : streq(name, "template") ? &request->pin->template
			    : streq(name, "agent")    ? &request->backend.agent
			    : streq(name, "tenant")   ? &request->backend.tenant
						      : NULL;

	if (!slot || !*value || **slot)
		return -1;
	*slot = value;
	return 0;
}

static int refuse_method(struct exchange *exchange, struct error *err)
{
	if (exchange_authenticate(exchange, err) < 0)
		return -1;
	exchange_add_header(exchange, "Allow", "POST");
	error_set(err, ERR_INVALID_ARGUMENT, "send MCP messages with POST");
	return exchange_reply_error(exchange, 405, err);
}

static int read_query(struct post *post, struct error *err)
{
	struct exchange *exchange = post->exchange;

	if (exchange_each_parameter(exchange, read_parameter, &post->request) < 0)
		return fail(
			err, ERR_INVALID_ARGUMENT,
			"the query may give each of these once: sandbox, template, agent, tenant");
	return mcp_check_pin(&post->request, err);
}

static int read_message(struct post *post, struct error *err)
{
	struct exchange *exchange = post->exchange;
	const char *body;
	size_t size;

	if (((!*exchange->backend.token || exchange->size > MAX_UNCHECKED) &&
	     exchange_authenticate(exchange, err) < 0) ||
	    !(body = exchange_read_all(exchange, MCP_MAX_MESSAGE, &size, err)) ||
	    exchange_charge(exchange, decode_memory(body, size), err) < 0)
		return -1;
	mcp_parse(&post->request, body, size);
	return 0;
}

/* Under a handshake, a request that could be read has its error in a reply that succeeds. */
static unsigned status_of(const struct mcp_request *request)
{
	if (!request->error ||
	    (request->id && !request->stateless && request->error != MCP_INVALID_REQUEST))
		return 200;
	if (request->error == MCP_INTERNAL_ERROR)
		return 500;
	return request->error == MCP_METHOD_NOT_FOUND ? 404 : 400;
}

/* Nothing is kept under it. It only tells apart the request ids of clients that share a token. */
static void offer_session(struct exchange *exchange)
{
	char session[SESSION_DIGITS + 1];

	if (hex_draw(session, SESSION_DIGITS) == 0)
		exchange_add_header(exchange, SESSION_HEADER, session);
}

static int reply(struct post *post, struct error *err)
{
	struct mcp_request *request = &post->request;
	char *text = request->reply;

	if (request->cancelled)
		return begin_events(post, err);
	if (!text && (request->id || request->error))
		return fail(err, ERR_UNAVAILABLE, "out of memory; try again");
	if (!text)
		return exchange_reply(post->exchange, 202, NULL, "", 0);
	if (post->streaming)
		return send_event(post, text, err);
	if (!request->error && streq(request->method, "initialize"))
		offer_session(post->exchange);
	request->reply = NULL;
	return exchange_reply_owned(post->exchange, status_of(request), JSON_TYPE, text,
				    request->reply_size);
}

int mcp_serve(struct exchange *exchange, struct error *err)
{
	const char *session = exchange_header(exchange, SESSION_HEADER);
	const struct mcp_headers headers = { exchange_header(exchange, "MCP-Protocol-Version"),
					     exchange_header(exchange, "Mcp-Method"),
					     exchange_header(exchange, "Mcp-Name") };
	struct mcp_pin pin = { "", "", .lock = PTHREAD_MUTEX_INITIALIZER };
	__attribute__((cleanup(post_done))) struct post post = {
		{ &transport, exchange->backend, &pin, &headers, .scope = session ? session : "" },
		exchange,
	};
	struct mcp_request *request = &post.request;
	int result;

	if (!streq(exchange->method, "POST"))
		return refuse_method(exchange, err);
	result = read_query(&post, err) < 0 ? -1 : read_message(&post, err);
	/* Without a handshake, a client cancels by hanging up. */
	if (result == 0 &&
	    (!mcp_may_wait(request) || request->stateless || mcp_allow_cancel(request) == 0))
		mcp_answer(request);
	/* A tool's own call to cubbyd has shown whether the token is good. */
	if (!request->authenticated && !post.streaming && exchange_authenticate(exchange, err) < 0)
		return -1;
	return result < 0 ? -1 : reply(&post, err);
}
