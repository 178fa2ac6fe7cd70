/* E2B's protocol, as a translation onto cubbyd's calls. docs/e2b.md says what differs. */
#pragma once

#include "supervisor/gateway/api/api.h"
#include "supervisor/gateway/e2b/envelope.h"
#include "supervisor/home.h"

#define E2B_ENVD_VERSION "0.6.4" /* The first with which the SDKs use all that is served here. */

struct e2b_request;
typedef int e2b_step(struct e2b_request *request, struct error *err);

/* It decides the credential, how a body is framed, and how a failure is told. */
enum e2b_kind {
	E2B_CONTROL,  /* With the API key. All the others are for one sandbox, with its pass. */
	E2B_PLAIN,    /* Raw bytes. */
	E2B_UNARY,    /* Connect: one message each way. */
	E2B_STREAM,   /* Connect: one message in an envelope, and then e2b_emit(). */
	E2B_UPSTREAM, /* The same, but `serve` takes any number with e2b_receive(). */
};

struct e2b_route {
	const char *method, *path; /* A path may have one {name}. */
	enum e2b_kind kind;
	const ProtobufCMessageDescriptor *body; /* If it has one, in JSON. */
	e2b_step *serve;
};

/* Each part's own, ending with an empty row. */
extern const struct e2b_route e2b_sandbox_routes[], e2b_snapshot_routes[], e2b_metrics_routes[],
	e2b_process_routes[], e2b_file_routes[], e2b_watch_routes[];

struct e2b_request {
	struct api_request api; /* For its call, dialogue and `out`. It has no route or parts. */
	const struct e2b_route *route;
	char *id;   /* The path's {name}, decoded; or else the sandbox that is meant; or "". */
	char *user; /* Whom the client asked to act as. */
	void *body;
	Signature signature;
	struct envelope_reader envelopes;
	size_t charged;

	int64_t deadline;      /* The client's, for the whole call. */
	int64_t keep_alive_ms; /* 0 for none. */
	const char
		*keep_alive; /* The message that e2b_next() then emits, once a stream has begun. */

	/* To tell a failure as other than its code implies. */
	unsigned status;
	const char *connect_code;
};

/* Makes it the request's call, on the sandbox `id`. */
#define E2B_CALL(request, NAME, member, value) \
	((request)->api.call = API_CALL((request)->id, NAME, member, value))

/* reply.c */

/* The caller has written JSON to api.out. */
int e2b_send(struct e2b_request *request, unsigned status, struct error *err) must_check;
int e2b_send_nothing(struct e2b_request *request); /* 204, or by Connect an empty message. */

/* A stream's next message is written to api.out between these two. It is sent with e2b_flush(). */
long e2b_begin_message(struct e2b_request *request);
void e2b_end_message(struct e2b_request *request, long start, enum envelope_flags flags);
e2b_step e2b_flush;

/* All three, for a message that is ready. */
int e2b_emit(struct e2b_request *request, const char *json, struct error *err) must_check;

/* Reads an answer, keeping a stream alive meanwhile. It fails at the request's deadline. */
e2b_step e2b_next;

/* failure.c */

/* For what Cubby cannot do. `option` is the SDK's name for it. */
#define e2b_refuse(err, option, why) \
	fail(err, ERR_INVALID_ARGUMENT, "Cubby does not support " option ": " why)

/* Expired and lost ones are gone, as far as E2B's clients know. */
static inline bool e2b_is_gone(const Sandbox *sandbox)
{
	return sandbox->state == SANDBOX__STATE__EXPIRED ||
	       sandbox->state == SANDBOX__STATE__LOST ||
	       sandbox->expires_ns <= clock_ns(CLOCK_REALTIME);
}

/* Leaves the sandbox in the latest answer, and returns it. One that is gone is not_found. */
const Sandbox *e2b_inspect(struct e2b_request *request, struct error *err) must_check;

/* The status and the text with which the control plane tells a failure, as one JSON object. */
void e2b_print_failure(FILE *out, unsigned status, const struct error *err);

/* Ends the reply with the failure, in the form that the route's clients understand. */
e2b_step e2b_tell_failure;

/* access.c */

/* A create's `allowPublicTraffic`. */
enum e2b_traffic { E2B_TRAFFIC_UNSAID, E2B_TRAFFIC_PUBLIC, E2B_TRAFFIC_PRIVATE };

/*
 * Adds envdAccessToken, trafficAccessToken and domain, for the sandbox that `api.call` names. It
 * makes calls of its own.
 */
int e2b_add_access(struct e2b_request *request, struct json_object *object,
		   enum e2b_traffic traffic, struct error *err) must_check;

/* request.c */

/* Sets the credential, the sandbox, the user and the deadline, and reads any body. */
int e2b_read_request(struct e2b_request *request, const char *sandbox, struct error *err)
	must_check;

/* The next envelope's message, in place of `body`. Returns 1, or 0 if there are no more. */
e2b_step e2b_receive;
