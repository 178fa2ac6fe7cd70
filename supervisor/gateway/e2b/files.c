/* Reading a file, and filesystem.Filesystem's calls on names. */
#include "supervisor/gateway/e2b/files.h"

#include <sys/param.h>

#define MAX_DEPTH 256 /* The channel's. Scripts give a large depth to mean the whole tree. */

/* Cubby lets a paused or expired sandbox's files be read. To E2B's clients it is not there. */
static int require_running(struct api_request *request, struct error *err)
{
	const Sandbox *sandbox = request->dialogue.answer->sandbox;

	if (!sandbox || !sandbox->environment)
		return dialogue_malformed(err);
	if (e2b_is_gone(sandbox))
		return fail(err, ERR_NOT_FOUND, "the sandbox has ended");
	if (sandbox->state == SANDBOX__STATE__PAUSED)
		return fail(err, ERR_INVALID_STATE, "the sandbox is paused; connect to resume it");
	return 0;
}

/* So that is also the failure when it lacks the file. Returns -1. */
static int prefer_state(struct e2b_request *request, struct error *err)
{
	struct error state;

	if (err->code == ERR_FILE_NOT_FOUND && !request->api.backend.signature &&
	    (!e2b_inspect(request, &state) || require_running(&request->api, &state) < 0))
		*err = state;
	return -1;
}

static int serve_read(struct e2b_request *request, struct error *err)
{
	FileGet get = FILE_GET__INIT;

	get.path = (char *)home_resolve(exchange_parameter(request->api.exchange, "path") ?: "");
	get.follow = true;
	return api_get(&request->api, get, require_running, err) < 0 ? prefer_state(request, err)
								     : 0;
}

static const FileEntry *ask_entry(struct e2b_request *request, struct error *err)
{
	request->api.call.describe = true;
	if (api_ask(&request->api, err) < 0 || require_running(&request->api, err) < 0)
		return (void)prefer_state(request, err), NULL;
	if (!request->api.dialogue.answer->entry)
		(void)dialogue_malformed(err);
	return request->api.dialogue.answer->entry;
}

static int send_entry(struct e2b_request *request, const FileEntry *entry, struct error *err)
{
	if (!entry)
		return -1;
	(void)fputs("{\"entry\": ", request->api.out);
	e2b_print_entry(request->api.out, request->api.dialogue.answer->sandbox, entry);
	(void)fputc('}', request->api.out);
	return e2b_send(request, 200, err);
}

static int serve_stat(struct e2b_request *request, struct error *err)
{
	const E2bPath *body = request->body;

	E2B_CALL(request, STAT, stat, (char *)home_resolve(body->path));
	return send_entry(request, ask_entry(request, err), err);
}

static int serve_make_dir(struct e2b_request *request, struct error *err)
{
	const E2bPath *body = request->body;
	const FileEntry *entry;

	E2B_CALL(request, MKDIR, mkdir, (char *)home_resolve(body->path));
	entry = ask_entry(request, err);
	if (!entry || !entry->detail || !entry->detail->existed)
		return send_entry(request, entry, err);
	request->status = 409;
	request->connect_code = "already_exists";
	return fail(err, ERR_IN_USE, "the folder '%.300s' exists already", entry->path);
}

static int serve_move(struct e2b_request *request, struct error *err)
{
	const E2bMove *body = request->body;
	FileMove move = FILE_MOVE__INIT;

	move.path = (char *)home_resolve(body->source);
	move.to = (char *)home_resolve(body->destination);
	move.across = true;
	E2B_CALL(request, MOVE, move, &move);
	return send_entry(request, ask_entry(request, err), err);
}

/* As with `rm -rf`, what is not there is no failure. */
static int serve_remove(struct e2b_request *request, struct error *err)
{
	const E2bPath *body = request->body;
	FileRemove remove = FILE_REMOVE__INIT;

	remove.path = (char *)home_resolve(body->path);
	remove.recursive = true;
	E2B_CALL(request, REMOVE, remove, &remove);
	if (api_ask(&request->api, err) < 0 && err->code != ERR_FILE_NOT_FOUND)
		return -1;
	return e2b_send_nothing(request);
}

Answer *e2b_start_described(struct e2b_request *request, struct error *err)
{
	struct api_request *api = &request->api;

	api->call.describe = true;
	if (api_start(api, NULL, err) < 0)
		return NULL;
	do {
		if (e2b_next(request, err) < 0)
			return NULL;
	} while (!api->dialogue.answer->sandbox && !dialogue_ended(&api->dialogue));
	return require_running(api, err) < 0 ? NULL : api_keep_answer(api, err);
}

static size_t count_slashes(const char *path)
{
	size_t count = 0;

	for (; *path; path++)
		count += *path == '/';
	return count;
}

struct listing {
	const Sandbox *sandbox;
	bool shallower; /* Than was asked for. */
	size_t count, top_slashes;
};

static int print_entries(struct api_request *api, struct listing *listing, struct error *err)
{
	for (size_t i = 0; i < api->dialogue.answer->n_entries; i++) {
		const FileEntry *entry = api->dialogue.answer->entries[i];

		if (listing->count++ == 0)
			listing->top_slashes = count_slashes(entry->path);
		else
			(void)fputc(',', api->out);
		if (listing->shallower && entry->type == FILE_ENTRY__TYPE__FOLDER &&
		    count_slashes(entry->path) + 1 >= listing->top_slashes + MAX_DEPTH)
			return fail(
				err, ERR_INVALID_ARGUMENT,
				"the tree is deeper than a list goes; give a `depth` of up to %d",
				MAX_DEPTH);
		e2b_print_entry(api->out, listing->sandbox, entry);
	}
	return api_charge(api, err);
}

static int serve_list_dir(struct e2b_request *request, struct error *err)
{
	const E2bListDir *body = request->body;
	struct api_request *api = &request->api;
	auto_message Answer *first = NULL;
	FileList list = FILE_LIST__INIT;
	struct listing listing = { .shallower = body->depth > MAX_DEPTH };

	list.path = (char *)home_resolve(body->path);
	list.depth = MIN(body->depth, MAX_DEPTH);
	list.follow = true;
	E2B_CALL(request, LIST_FILES, list_files, &list);
	if (!(first = e2b_start_described(request, err)))
		return -1;
	(void)fputs("{\"entries\": [", api->out);
	listing.sandbox = first->sandbox;
	while (!dialogue_ended(&api->dialogue))
		if (e2b_next(request, err) < 0 || print_entries(api, &listing, err) < 0)
			return -1;
	(void)fputs("]}", api->out);
	return e2b_send(request, 200, err);
}

const struct e2b_route e2b_file_routes[] = {
	{ "GET", "/files", E2B_PLAIN, NULL, serve_read },
	{ "POST", "/files", E2B_PLAIN, NULL, e2b_serve_upload },
	{ "POST", E2B_FILESYSTEM "Stat", E2B_UNARY, &e2b_path__descriptor, serve_stat },
	{ "POST", E2B_FILESYSTEM "ListDir", E2B_UNARY, &e2b_list_dir__descriptor, serve_list_dir },
	{ "POST", E2B_FILESYSTEM "MakeDir", E2B_UNARY, &e2b_path__descriptor, serve_make_dir },
	{ "POST", E2B_FILESYSTEM "Move", E2B_UNARY, &e2b_move__descriptor, serve_move },
	{ "POST", E2B_FILESYSTEM "Remove", E2B_UNARY, &e2b_path__descriptor, serve_remove },
	{ 0 },
};
