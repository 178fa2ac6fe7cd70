/* The HTTP API's parts. routes.c has the table that drives them all. */
#pragma once

#include "proto/http.pb-c.h"
#include "supervisor/gateway/decode.h"
#include "supervisor/gateway/site.h"
#include "supervisor/json.h"

#define API_MAX_JSON (8 * MIB)
#define API_PARTS 3
#define API_REPLY_PARTS 3
#define API_SANDBOXES "/v1/sandboxes/"
#define EVENTS_TYPE "text/event-stream"
#define BYTES_TYPE "application/octet-stream"
#define METRICS_TYPE "text/plain; version=0.0.4; charset=utf-8"
#define FORM_TYPE "multipart/form-data"
#define USUAL_TERM "TERM=xterm-256color"

struct api_request;
typedef int api_step(struct api_request *request, struct error *err);

enum {
	API_OPEN = 1 << 0,     /* It takes no bearer token. */
	API_QUERY = 1 << 1,    /* A POST or PUT whose fields may be in the query too. */
	API_RAW = 1 << 2,      /* The body is a file's bytes. */
	API_FORM = 1 << 3,     /* The body is a form of files. */
	API_ARCHIVE = 1 << 4,  /* The body may be an archive, or a form with one. */
	API_PAGED = 1 << 5,    /* The reply is a page of `answer`. */
	API_EVENTS = 1 << 6,   /* The reply may be events. */
	API_DOWNLOAD = 1 << 7, /* The reply is raw bytes. */
	API_RANGES = 1 << 8,
	API_IDEMPOTENT = 1 << 9, /* It takes Idempotency-Key. */
	API_TEXT = 1 << 10,	 /* The reply is plain text. */
};

/*
 * A field is looked for in the operation's own message, then in `also`, then in HttpOptions. So is
 * each {name} of the path, except that a sandbox's {id} is the call's `sandbox`.
 */
struct api_route {
	const char *method, *path, *name, *summary;
	Call__OperationCase operation;
	const char *fields; /* Those that the client may give, with spaces between; or "*" for all
			       of the operation's. */
	const char *answer; /* The field of Answer that is the reply: of a list, its first. */
	unsigned flags;
	unsigned status; /* 0 for 200, or with nothing to say 204. */
	const ProtobufCMessageDescriptor *also;
	const char *fixed[2]; /* A field, and the value that it always has. */
	api_step *serve;      /* In place of making the call and replying with `answer`. */
	const ProtobufCMessageDescriptor *reply[API_REPLY_PARTS]; /* What `serve` writes. */
};

extern const struct api_route api_routes[];
extern const size_t api_route_count;

/* Bytes that come in pieces, as from exchange_read(). */
struct api_source {
	ssize_t (*read)(void *context, const char **ret_piece, struct error *err);
	void *context;
	uint64_t size; /* Or EXCHANGE_UNKNOWN_SIZE. */
};

struct api_request {
	struct exchange *exchange;
	const struct api_route *route;
	char *segments; /* The path's parameters, which the call points into. */

	union {
		ProtobufCMessage *parts[API_PARTS]; /* The first two may be NULL. */
		struct {
			void *own, *also;
			HttpOptions *options;
		};
	};
	uint64_t given[API_PARTS]; /* A bit for each field. */
	struct form *form;
	struct api_source archive; /* Its `read` is NULL if there is none. */

	Call call;
	struct backend backend;
	struct dialogue dialogue;
	bool called; /* cubbyd has been shown the token. */
	unsigned notices;

	FILE *out; /* The reply, or the next events, in `text`. */
	char *text;
	size_t size, reserved; /* The second has been charged already. */
	unsigned status;       /* If it is not the route's. */
	bool events, begun;
};

#define api_no_memory(err) fail(err, ERR_UNAVAILABLE, "out of memory; try again")

/* A call of this operation on this sandbox, to go in place of the request's. */
#define API_CALL(id, NAME, member, value)                                               \
	((Call){ PROTOBUF_C_MESSAGE_INIT(&call__descriptor), "", (id), "", .token = "", \
		 .user = "", .operation_case = CALL__OPERATION_##NAME, .member = (value) })

/* serve.c */

bool api_path_matches(const char *pattern, const char *path);
api_step api_request_open; /* Its `out`. */
void api_request_done(struct api_request *request);

/* input.c: from the request to its fields, and from those to its call. */

/* Gives each part's type, or NULL. */
void api_part_types(const struct api_route *route,
		    const ProtobufCMessageDescriptor *types[API_PARTS]);

/* NULL if no part has it. Whether the client may give it is api_offers()'s to say. */
const ProtobufCFieldDescriptor *api_find_field(const struct api_route *route, const char *name,
					       size_t *ret_part);
bool api_offers(const struct api_route *route, const char *name);

/* The names of all that it offers, with spaces between. Returns text. */
#define API_FIELDS_TEXT 512
const char *api_list_fields(const struct api_route *route, char text[API_FIELDS_TEXT]);

bool api_takes_json(const struct api_route *route);
bool api_takes_query(const struct api_route *route, const char *name);
struct api_source api_body(struct api_request *request);
api_step api_read_input;

/* reply.c: talking to cubbyd, and to the client. */

/* Begins request->call. fds may be NULL. */
int api_start(struct api_request *request, const struct frame_fds *fds, struct error *err)
	must_check;

/* Reads an answer. It passes on notices, and keeps a stream of events alive meanwhile. */
api_step api_next;

/*
 * Waits until an answer can be read, which is 1, or until `other` is ready, which is 0. An answer
 * goes first.
 */
int api_await(struct api_request *request, struct pollfd other, struct error *err) must_check;

api_step api_finish; /* Reads on to the last answer. */
api_step api_ask;    /* api_start() and api_finish(). */

/* Reads on to an answer with a descriptor, and takes that. It is -1 if the last came first. */
int api_await_descriptor(struct api_request *request, int *ret_fd, struct error *err) must_check;

/* A copy of the latest answer, which outlasts the next call. */
Answer *api_keep_answer(const struct api_request *request, struct error *err) must_check;

/* The messages that the latest answer has in the route's `answer`. Returns how many. */
size_t api_items(const struct api_request *request, ProtobufCMessage *const **ret_items);
const ProtobufCFieldDescriptor *api_answer_field(const struct api_route *route);

unsigned api_status(const struct api_route *route);
api_step api_charge; /* For what has been written to `out`. */
api_step api_send;   /* Replies with what has been written to `out`. */
int api_reply(struct api_request *request, const ProtobufCMessage *message, struct error *err)
	must_check;
api_step api_serve_plainly;

/* Sends what is in `out`. The headers wait for this, so that an early failure has its status. */
int api_send_piece(struct api_request *request, const char *type, struct error *err) must_check;

/* The caller writes the event's JSON to `out` between these two. */
void api_begin_event(struct api_request *request, const char *name);
api_step api_end_event;
int api_event(struct api_request *request, const char *name, const ProtobufCMessage *message,
	      struct error *err) must_check;

/* Gives each of `answer` as an event, and `ready` when there is first an answer with none. */
api_step api_serve_events;

/* As a header's value: all but `kept`, letters and digits is percent-encoded. Returns text. */
const char *api_encode(const char *value, const char *kept, char *text, size_t size);

/* advice.c: puts a failure's advice in the API's terms. */
void api_reword(struct error *err);

/* monitoring.c */
api_step api_serve_health, api_serve_metrics;

/* lists.c */
api_step api_serve_page, api_serve_sandboxes, api_serve_usage, api_serve_audit;

/* commands.c */

/* What a command has done, as far as its answers have been read. */
struct api_result;
void api_result_free(struct api_result **result);
#define auto_result __attribute__((cleanup(api_result_free)))

/*
 * A map of strings, whose entries are all alike, as NAME=value. It is one allocation, with room for
 * one more in the list. `field` names the map in an error.
 */
char **api_variables(const void *entries, size_t count, const char *field, struct error *err)
	must_check;

/* Fails unless the fields name one command, and a sound bound on its output. */
int api_check_command(const struct api_request *request, const Exec *given, struct error *err)
	must_check;

/* Runs it in the call's sandbox, to its end. */
struct api_result *api_execute(struct api_request *request, const Exec *given, struct error *err)
	must_check;

/* `end` has only the link, if any. */
int api_reply_result(struct api_request *request, struct api_result *result, CommandEnd end,
		     struct error *err) must_check;
api_step api_serve_exec, api_serve_logs, api_serve_wait;

/* creation.c */
api_step api_serve_create, api_serve_run;

/* upload.c */

/*
 * Puts a file in the call's sandbox, keeping the call's `describe`; or makes the call with an
 * archive. Both read to the end.
 */
int api_put(struct api_request *request, FilePut put, struct api_source source, struct error *err)
	must_check;
int api_import(struct api_request *request, struct api_source archive, struct error *err)
	must_check;

/* A source that gives these bytes, and empties them. */
struct api_source api_source_of(ProtobufCBinaryData *bytes);

/* From octal. An empty text is 0, for the default. */
int api_read_mode(const char *text, uint32_t *ret, struct error *err) must_check;
api_step api_serve_put, api_serve_form;

/* download.c */

/*
 * Replies with a file of the call's sandbox, or the range that is asked for. With `check`, the
 * call has `describe`, and that step comes before the reply begins.
 */
int api_get(struct api_request *request, FileGet get, api_step *check, struct error *err)
	must_check;

/* Makes tar.gz the default. */
void api_choose_format(ExportCall *export);

/* Replies with this export of the call's sandbox. */
int api_export(struct api_request *request, ExportCall *export, struct error *err) must_check;
api_step api_serve_get, api_serve_head, api_serve_archive, api_serve_collect,
	api_serve_stored_archive;

/* links.c */

struct api_link {
	Link link;
	char id[80], url[ORIGIN_TEXT + 200];
};

/* Where a link that cubbyd has just made can be followed. */
int api_link_url(const struct exchange *exchange, const Token *link, char *url, size_t size,
		 struct error *err) must_check;

/* For downloading this export of the call's sandbox. */
int api_link_export(struct api_request *request, ExportCall *export, uint64_t lifetime_ms,
		    struct api_link *ret, struct error *err) must_check;
api_step api_serve_archive_link, api_serve_port_link, api_serve_link;

/* openapi.c */
api_step api_serve_openapi;
