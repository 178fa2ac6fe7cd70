/* A watch's events in E2B's terms, and as a stream. */
#include "supervisor/gateway/e2b/files.h"

static const char *const types[] = {
	[FILE_EVENT__KIND__CREATED] = "CREATE",	    [FILE_EVENT__KIND__WRITTEN] = "WRITE",
	[FILE_EVENT__KIND__REMOVED] = "REMOVE",	    [FILE_EVENT__KIND__MOVED_AWAY] = "RENAME",
	[FILE_EVENT__KIND__CHANGED_MODE] = "CHMOD",
};

Answer *e2b_start_watch(struct e2b_request *request, struct error *err)
{
	const E2bWatch *body = request->body;
	const struct dialogue *dialogue = &request->api.dialogue;
	FileWatch watch = FILE_WATCH__INIT;
	Answer *first;

	watch.path = (char *)home_resolve(body->path);
	watch.recursive = body->recursive;
	watch.entries = body->includeentry;
	watch.follow = true;
	E2B_CALL(request, WATCH, watch, &watch);
	first = e2b_start_described(request, err);
	while (first && dialogue->answer->more &&
	       (dialogue->answer->sandbox || dialogue->answer->approval))
		if (e2b_next(request, err) < 0) {
			frame_message_free(&first);
			return NULL;
		}
	return first;
}

void e2b_print_event(FILE *out, const Sandbox *sandbox, const char *type,
		     const FileEventDetail *detail)
{
	(void)fprintf(out, "{\"type\": \"EVENT_TYPE_%s\", \"name\": ", type);
	json_print_string(out, detail->name);
	if (detail->entry) {
		(void)fputs(", \"entry\": ", out);
		e2b_print_entry(out, sandbox, detail->entry);
	}
	(void)fputc('}', out);
}

int e2b_each_event(const Answer *answer, e2b_event_printer *print, void *context, struct error *err)
{
	FileEventDetail itself = FILE_EVENT_DETAIL__INIT;

	for (size_t i = 0; i < answer->n_events; i++) {
		const FileEvent *event = answer->events[i];

		if (event->kind == FILE_EVENT__KIND__OVERFLOW)
			return e2b_lost_events(err);
		if (!event->detail || (size_t)event->kind >= ARRAY_LEN(types))
			return dialogue_malformed(err);
		print(context, types[event->kind], event->detail);
		if (event->detail->filled)
			print(context, types[FILE_EVENT__KIND__WRITTEN], event->detail);
	}
	itself.name = ".";
	if (!answer->more)
		print(context, types[FILE_EVENT__KIND__REMOVED], &itself);
	return 0;
}

void e2b_note_lost_events(struct e2b_request *request, const struct error *err)
{
	if (err->code != ERR_LIMIT_REACHED)
		return;
	request->status = 500;
	request->connect_code = "data_loss";
}

struct stream {
	struct e2b_request *request;
	const Sandbox *sandbox;
};

static void print_in_envelope(void *context, const char *type, const FileEventDetail *detail)
{
	const struct stream *stream = context;
	FILE *out = stream->request->api.out;
	const long start = e2b_begin_message(stream->request);

	(void)fputs("{\"filesystem\": ", out);
	e2b_print_event(out, stream->sandbox, type, detail);
	(void)fputc('}', out);
	e2b_end_message(stream->request, start, ENVELOPE_MESSAGE);
}

/* What came before a loss is still sent. */
static int pass_on(struct stream *stream, struct error *err)
{
	struct e2b_request *request = stream->request;
	int result;

	if (e2b_next(request, err) < 0)
		return -1;
	result = e2b_each_event(request->api.dialogue.answer, print_in_envelope, stream, err);
	return ftell(request->api.out) > 0 && e2b_flush(request, err) < 0 ? -1 : result;
}

static int serve_watch_dir(struct e2b_request *request, struct error *err)
{
	auto_message Answer *first = e2b_start_watch(request, err);

	request->keep_alive = "{\"keepalive\": {}}";
	if (!first || e2b_emit(request, "{\"start\": {}}", err) < 0)
		return -1;
	while (!dialogue_ended(&request->api.dialogue))
		if (pass_on(&(struct stream){ request, first->sandbox }, err) < 0) {
			e2b_note_lost_events(request, err);
			return -1;
		}
	return 0;
}

const struct e2b_route e2b_watch_routes[] = {
	{ "POST", E2B_FILESYSTEM "WatchDir", E2B_STREAM, &e2b_watch__descriptor, serve_watch_dir },
	{ "POST", E2B_FILESYSTEM "CreateWatcher", E2B_UNARY, &e2b_watch__descriptor,
	  e2b_serve_create_watcher },
	{ "POST", E2B_FILESYSTEM "GetWatcherEvents", E2B_UNARY, &e2b_watcher__descriptor,
	  e2b_serve_watcher_events },
	{ "POST", E2B_FILESYSTEM "RemoveWatcher", E2B_UNARY, &e2b_watcher__descriptor,
	  e2b_serve_remove_watcher },
	{ 0 },
};
