/*
 * Polled watches: all that the gateway keeps from one request to the next. Each has a thread, which
 * gathers its events and alone frees it. While too many are waiting it reads no more, and in the
 * end the worker reports a loss, or cubbyd hangs up.
 */
#include "common/hex.h"
#include "supervisor/gateway/e2b/files.h"
#include "supervisor/thread.h"

#include <nettle/memops.h>
#include <pthread.h>
#include <sys/eventfd.h>
#include <sys/queue.h>

#define MAX_WATCHERS 1024
#define MAX_OF_TENANT 256
#define MAX_OF_SANDBOX 32
#define ALWAYS_WAITING (256 * KIB) /* Of events, for each, whatever the others hold. */
#define MAX_WAITING (16 * MIB)
#define MAX_ALL_WAITING (128 * MIB)
#define UNPOLLED_MINUTES 15
#define SETTLE_MS 50 /* A poll waits for the events of what its client has just done. */
#define ID_DIGITS 32
#define STACK_SIZE (256 * KIB)

struct watcher {
	char id[ID_DIGITS + 1], *token;
	Answer *first; /* For its sandbox. */
	struct dialogue dialogue;
	int wake;

	/* The rest is under the lock. */
	LIST_ENTRY(watcher) link;
	int64_t deadline;
	bool removed, failed;
	struct error failure;
	FILE *out; /* Events, each after a comma. */
	char *text;
	size_t size;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, watcher) watchers;

static void forget_events(struct watcher *watcher)
{
	if (watcher->out)
		(void)fclose(watcher->out);
	free(watcher->text);
	watcher->out = NULL;
	watcher->text = NULL;
	watcher->size = 0;
}

static void watcher_free(struct watcher *watcher)
{
	backend_done(&watcher->dialogue);
	close_owned(&watcher->wake);
	frame_message_free(&watcher->first);
	forget_events(watcher);
	free(watcher->token);
	free(watcher);
}

static void print_in_list(void *context, const char *type, const FileEventDetail *detail)
{
	const struct watcher *watcher = context;

	(void)fputc(',', watcher->out);
	e2b_print_event(watcher->out, watcher->first->sandbox, type, detail);
}

static int gather(struct watcher *watcher, struct error *err)
{
	int result;

	if (!watcher->out && !(watcher->out = open_memstream(&watcher->text, &watcher->size)))
		return api_no_memory(err);
	result = e2b_each_event(watcher->dialogue.answer, print_in_list, watcher, err);
	return fflush(watcher->out) != 0 || ferror(watcher->out) ? api_no_memory(err) : result;
}

/* It outlasts its call only to say that events were lost, or that its folder has gone. */
static void hear(struct watcher *watcher)
{
	struct error err;
	int result = dialogue_next(&watcher->dialogue, &err);

	if (watcher->dialogue.socket < 0)
		result = e2b_lost_events(&err);
	(void)pthread_mutex_lock(&lock);
	if (result < 0 || (result = gather(watcher, &err)) < 0) {
		watcher->failed = true;
		watcher->failure = err;
		watcher->removed |= err.code != ERR_LIMIT_REACHED;
	}
	(void)pthread_mutex_unlock(&lock);
	if (result < 0 || dialogue_ended(&watcher->dialogue))
		backend_done(&watcher->dialogue);
}

static bool takes_events(const struct watcher *watcher)
{
	const struct watcher *other;
	size_t all = 0;

	if (watcher->size < ALWAYS_WAITING)
		return true;
	LIST_FOREACH(other, &watchers, link)
		all += other->size;
	return watcher->size < MAX_WAITING && all < MAX_ALL_WAITING;
}

static void *run(void *context)
{
	struct watcher *watcher = context;

	(void)pthread_mutex_lock(&lock);
	while (!watcher->removed && deadline_left_ms(watcher->deadline) > 0) {
		struct pollfd events[] = {
			{ takes_events(watcher) ? watcher->dialogue.socket : -1, POLLIN },
			{ watcher->wake, POLLIN },
		};
		const int patience_ms = deadline_left_ms(watcher->deadline);

		(void)pthread_mutex_unlock(&lock);
		(void)poll(events, ARRAY_LEN(events), patience_ms);
		if (events[1].revents)
			(void)eventfd_read(watcher->wake, &(eventfd_t){ 0 });
		if (events[0].revents)
			hear(watcher);
		(void)pthread_mutex_lock(&lock);
	}
	LIST_REMOVE(watcher, link);
	(void)pthread_mutex_unlock(&lock);
	watcher_free(watcher);
	return NULL;
}

static void renew(struct watcher *watcher)
{
	watcher->deadline = deadline_in(UNPOLLED_MINUTES * 60000LL);
	(void)eventfd_write(watcher->wake, 1);
}

static int require_room(const Sandbox *sandbox, struct error *err)
{
	size_t all = 0, of_tenant = 0, of_sandbox = 0;
	const struct watcher *other;

	LIST_FOREACH(other, &watchers, link) {
		all += !other->removed;
		of_tenant +=
			!other->removed && streq(other->first->sandbox->tenant, sandbox->tenant);
		of_sandbox += !other->removed && streq(other->first->sandbox->id, sandbox->id);
	}
	if (all < MAX_WATCHERS && of_tenant < MAX_OF_TENANT && of_sandbox < MAX_OF_SANDBOX)
		return 0;
	return fail(
		err, ERR_LIMIT_REACHED,
		"a sandbox has up to %d polled watches, a tenant %d and the gateway %d; stop some",
		MAX_OF_SANDBOX, MAX_OF_TENANT, MAX_WATCHERS);
}

/* Gives it the request's call, and on success leaves it to its thread. */
static int hand_over(struct e2b_request *request, struct watcher *watcher, struct error *err)
{
	int result;

	if (!(watcher->first = e2b_start_watch(request, err)))
		return -1;
	watcher->token = strdup(request->api.backend.token);
	watcher->wake = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	if (!watcher->token || watcher->wake < 0 || hex_draw(watcher->id, ID_DIGITS) < 0)
		return fail(err, ERR_UNAVAILABLE, "cannot keep a watch: %m; try again");
	watcher->dialogue = request->api.dialogue;
	watcher->dialogue.cancel.fd = -1;
	request->api.dialogue = (struct dialogue)BACKEND_DIALOGUE;
	(void)fprintf(request->api.out, "{\"watcherId\": \"%s\"}", watcher->id);
	renew(watcher);
	(void)pthread_mutex_lock(&lock);
	result = require_room(watcher->first->sandbox, err);
	if (result == 0 && !thread_start(run, watcher, STACK_SIZE))
		result = api_no_memory(err);
	if (result == 0)
		LIST_INSERT_HEAD(&watchers, watcher, link);
	(void)pthread_mutex_unlock(&lock);
	return result;
}

int e2b_serve_create_watcher(struct e2b_request *request, struct error *err)
{
	struct watcher *watcher = malloc(sizeof *watcher);

	if (!watcher)
		return api_no_memory(err);
	*watcher = (struct watcher){ .dialogue = BACKEND_DIALOGUE, .wake = -1 };
	if (hand_over(request, watcher, err) == 0)
		return e2b_send(request, 200, err);
	watcher_free(watcher);
	return -1;
}

static bool is_secret(const char *given, const char *secret)
{
	return strlen(given) == strlen(secret) && memeql_sec(given, secret, strlen(secret));
}

static struct watcher *find(const struct e2b_request *request, const Sandbox *sandbox,
			    struct error *err)
{
	const E2bWatcher *body = request->body;
	struct watcher *watcher;

	LIST_FOREACH(watcher, &watchers, link)
		if (!watcher->removed && streq(watcher->first->sandbox->id, sandbox->id) &&
		    is_secret(body->watcherid, watcher->id) &&
		    is_secret(request->api.backend.token, watcher->token))
			return watcher;
	error_set(err, ERR_NOT_FOUND,
		  "there is no such watcher; one ends when it is not polled for %d minutes, or "
		  "when cubbyd restarts, so watch again",
		  UNPOLLED_MINUTES);
	return NULL;
}

/* A failure is told after the last event that came before it. */
static int take_events(struct e2b_request *request, struct watcher *watcher, struct error *err)
{
	renew(watcher);
	if (watcher->size == 0 && watcher->failed) {
		*err = watcher->failure;
		e2b_note_lost_events(request, err);
		return -1;
	}
	(void)fputs("{\"events\": [", request->api.out);
	if (watcher->size > 0)
		(void)fwrite(watcher->text + 1, 1, watcher->size - 1, request->api.out);
	(void)fputs("]}", request->api.out);
	if (api_charge(&request->api, err) < 0)
		return -1;
	forget_events(watcher);
	return 0;
}

/* Here and below, cubbyd is asked whether the token is still good for the sandbox. */
int e2b_serve_watcher_events(struct e2b_request *request, struct error *err)
{
	const Sandbox *sandbox = e2b_inspect(request, err);
	struct pollfd cancel = request->api.backend.cancel;
	struct watcher *watcher;
	int result;

	/* So that charging for the reply needs no call under the lock. */
	if (!sandbox || exchange_authenticate(request->api.exchange, err) < 0)
		return -1;
	(void)poll(&cancel, 1, SETTLE_MS);
	(void)pthread_mutex_lock(&lock);
	watcher = find(request, sandbox, err);
	result = watcher ? take_events(request, watcher, err) : -1;
	(void)pthread_mutex_unlock(&lock);
	return result < 0 ? -1 : e2b_send(request, 200, err);
}

int e2b_serve_remove_watcher(struct e2b_request *request, struct error *err)
{
	const Sandbox *sandbox = e2b_inspect(request, err);
	struct watcher *watcher;

	if (!sandbox)
		return -1;
	(void)pthread_mutex_lock(&lock);
	watcher = find(request, sandbox, err);
	if (watcher) {
		watcher->removed = true;
		renew(watcher);
	}
	(void)pthread_mutex_unlock(&lock);
	return watcher ? e2b_send_nothing(request) : -1;
}
