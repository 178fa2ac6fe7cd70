/* Passing one request to a sandbox's port, on a connection of its own, and its reply back. */
#include "supervisor/bridge.h"
#include "supervisor/gateway/ports/visit.h"

#include <stdio.h>
#include <sys/socket.h>

#define BUFFER_SIZE (128 * KIB)
#define REPLY_PATIENCE_MS 300000 /* For the head, or for room for more of the request. */
#define STALL_MS 10000		 /* For such room, once the app has begun to reply. */

struct upstream {
	struct visit *visit;
	int socket;
	unsigned failure; /* The status for an error, if not its code's. */
	bool reached;
	bool deaf;    /* It takes no more of the request. */
	bool passing; /* The reply has begun to go to the client. */
	struct app_reply reply;
	size_t held; /* Of the reply's body, at the start of the buffer. */
	char buffer[BUFFER_SIZE];
};

/* Returns the socket's events, or 0 at the deadline. */
static int await(const struct upstream *app, short events, int64_t deadline, struct error *err)
{
	struct pollfd all[] = { { app->socket, events }, app->visit->exchange->backend.cancel };

	if (poll(all, ARRAY_LEN(all), deadline_left_ms(deadline)) < 0 || all[1].revents)
		return fail(err, ERR_UNAVAILABLE, "the client has gone");
	return all[0].revents;
}

static int too_slow(struct upstream *app, struct error *err)
{
	app->failure = 504;
	return fail(err, ERR_UNAVAILABLE,
		    "the sandbox's server did not reply within %d minutes; see its log",
		    REPLY_PATIENCE_MS / 60000);
}

static bool has_room(const struct upstream *app)
{
	return !app->reply.complete && app->held < sizeof app->buffer;
}

/* Takes in what has come. Returns whether anything had. */
static int receive(struct upstream *app, struct error *err)
{
	char *room = app->buffer + app->held;
	ssize_t n = recv(app->socket, room, sizeof app->buffer - app->held, MSG_DONTWAIT);

	if (n < 0 && errno == EAGAIN)
		return 0;
	n = n >= 0 ? app_reply_feed(&app->reply, room, (size_t)n, err)
		   : fail(err, ERR_UNAVAILABLE,
			  "the connection to the sandbox's server broke; try again, or see its log");
	if (n < 0) {
		app->failure = 502;
		return -1;
	}
	app->held += (size_t)n;
	return 1;
}

/*
 * The client can have no reply until its request has ended, so an early one is held. If it is a
 * refusal, or the app reads no more until it has gone, the app gets no more of the request.
 */
static int await_room(struct upstream *app, struct error *err)
{
	const int64_t deadline = deadline_in(app->reply.has_head ? STALL_MS : REPLY_PATIENCE_MS);
	int events = await(app, has_room(app) ? POLLOUT | POLLIN : POLLOUT, deadline, err);

	if (events < 0 || ((events & POLLIN) && receive(app, err) < 0))
		return -1;
	if (events == 0 && !app->reply.has_head)
		return too_slow(app, err);
	app->deaf = events == 0 || (app->reply.has_head && app->reply.status >= 300);
	return 0;
}

static int send_all(struct upstream *app, const char *data, size_t size, int flags,
		    struct error *err)
{
	while (size > 0 && !app->deaf) {
		ssize_t n = send(app->socket, data, size, flags | MSG_DONTWAIT | MSG_NOSIGNAL);

		if (n >= 0) {
			data += n;
			size -= (size_t)n;
		} else if (errno != EAGAIN) {
			app->deaf = true;
		} else if (await_room(app, err) < 0) {
			return -1;
		}
	}
	return 0;
}

/* One of no size is the last. */
static int send_chunk(struct upstream *app, const char *piece, size_t size, struct error *err)
{
	char line[sizeof "ffffffffffffffff\r\n"];

	(void)snprintf(line, sizeof line, "%zx\r\n", size);
	if (send_all(app, line, strlen(line), MSG_MORE, err) < 0 ||
	    send_all(app, piece, size, MSG_MORE, err) < 0)
		return -1;
	return send_all(app, "\r\n", 2, 0, err);
}

static int send_body(struct upstream *app, struct error *err)
{
	struct exchange *exchange = app->visit->exchange;
	const char *piece;

	for (ssize_t n = exchange->size > 0; n > 0 && !app->deaf;) {
		n = exchange_read(exchange, &piece, err);
		if (n < 0 || (exchange->size == EXCHANGE_UNKNOWN_SIZE
				      ? send_chunk(app, piece, (size_t)n, err)
				      : send_all(app, piece, (size_t)n, 0, err)) < 0)
			return -1;
	}
	if (app->deaf)
		(void)shutdown(app->socket, SHUT_WR);
	return 0;
}

static int receive_head(struct upstream *app, struct error *err)
{
	const int64_t deadline = deadline_in(REPLY_PATIENCE_MS);

	while (!app->reply.has_head) {
		int events = await(app, POLLIN, deadline, err);

		if (events == 0)
			return too_slow(app, err);
		if (events < 0 || receive(app, err) < 0)
			return -1;
	}
	return 0;
}

static int stream_body(struct upstream *app, struct error *err)
{
	struct exchange *exchange = app->visit->exchange;

	if (exchange_begin(exchange, app->reply.status, NULL, app->reply.size, err) < 0)
		return -1;
	while (exchange_write(exchange, app->buffer, app->held, err) == 0) {
		if (app->reply.complete)
			return 0;
		app->held = 0;
		if (await(app, POLLIN, NO_DEADLINE, err) < 0 || receive(app, err) < 0)
			break;
	}
	return -1;
}

/* A short reply goes in one piece. One that only tells of a body keeps that body's size. */
static int pass_reply(struct upstream *app, struct error *err)
{
	const struct app_reply *reply = &app->reply;

	app->passing = true;
	visit_pass_headers(app->visit, reply);
	if (reply->complete && !reply->to_head && reply->status != 304)
		return exchange_reply(app->visit->exchange, reply->status, NULL, app->buffer,
				      app->held);
	return stream_body(app, err);
}

struct websocket {
	struct dialogue dialogue;
	struct bridge_end app;
	char early[];
};

static void run_websocket(void *context, int client, const char *early, size_t early_size)
{
	auto_free struct websocket *websocket = context;

	if (client >= 0 && bridge_run((struct bridge_end){ client, early, early_size },
				      websocket->app, false) == 0)
		bridge_finish(&websocket->dialogue);
	close_owned(&websocket->app.socket);
	backend_done(&websocket->dialogue);
}

static int upgrade(struct upstream *app, struct dialogue *dialogue, struct error *err)
{
	struct websocket *websocket;

	if (!app->visit->websocket || !app_reply_lists(&app->reply, "Upgrade", "websocket")) {
		app->failure = 502;
		return fail(err, ERR_UNAVAILABLE,
			    "the sandbox's server switched to a protocol that was not asked for");
	}
	websocket = malloc(sizeof *websocket + app->held);
	if (!websocket)
		return fail(err, ERR_UNAVAILABLE, "the gateway is out of memory; try again");
	*websocket = (struct websocket){ *dialogue,
					 { take_fd(&app->socket), websocket->early, app->held } };
	memcpy(websocket->early, app->buffer, app->held);
	*dialogue = (struct dialogue)BACKEND_DIALOGUE;
	visit_pass_headers(app->visit, &app->reply);
	exchange_add_header(app->visit->exchange, "Upgrade", "websocket");
	return exchange_upgrade(app->visit->exchange, run_websocket, websocket);
}

static int converse(struct upstream *app, struct dialogue *dialogue, struct error *err)
{
	const struct visit *visit = app->visit;
	ConnectCall wanted = CONNECT_CALL__INIT;
	Call call = CALL__INIT;
	size_t size;
	auto_free char *head = visit_request_head(visit, &size, err);

	wanted.port = visit->port;
	call.sandbox = (char *)visit->sandbox;
	call.descriptors = true;
	call.operation_case = CALL__OPERATION_CONNECT;
	call.connect = &wanted;
	if (!head || backend_start(&visit->exchange->backend, dialogue, &call, NULL, err) < 0 ||
	    (app->socket = bridge_take_socket(dialogue, err)) < 0)
		return -1;
	app->reached = true;
	if (send_all(app, head, size, 0, err) < 0 || send_body(app, err) < 0 ||
	    receive_head(app, err) < 0)
		return -1;
	if (app->reply.status == 101)
		return upgrade(app, dialogue, err);
	if (pass_reply(app, err) < 0)
		return -1;
	bridge_finish(dialogue);
	return 0;
}

static int relay(struct visit *visit, struct dialogue *dialogue, struct error *err)
{
	struct upstream app; /* Its buffers are not cleared, so that they cost only what is used. */
	int result;

	app.visit = visit;
	app.socket = -1;
	app.failure = 0;
	app.held = 0;
	app.reached = app.deaf = app.passing = false;
	app_reply_init(&app.reply, streq(visit->exchange->method, "HEAD"));
	result = converse(&app, dialogue, err);
	if (result < 0 && !app.reached)
		return visit_tell_failure(visit, err);
	close_owned(&app.socket);
	return result < 0 && app.failure && !app.passing
		       ? exchange_reply_error(visit->exchange, app.failure, err)
		       : result;
}

int ports_serve(struct exchange *exchange, const struct site_port *to, struct error *err)
{
	auto_backend struct dialogue dialogue = BACKEND_DIALOGUE;
	struct visit visit = { exchange, to->origin, to->sandbox, to->port,
			       starts_with(to->origin, "https:") };
	int result = visit_admit(&visit, to, &dialogue, err);

	if (result != 0)
		return result < 0 ? visit_tell_failure(&visit, err) : 0;
	visit.websocket = streq(exchange->method, "GET") && exchange->size == 0 &&
			  exchange_lists(exchange, "Connection", "upgrade") &&
			  exchange_lists(exchange, "Upgrade", "websocket");
	return relay(&visit, &dialogue, err);
}
