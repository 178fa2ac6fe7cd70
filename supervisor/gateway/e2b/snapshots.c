/* Snapshots. A snapshotID is Cubby's id, so one that has lost its name to a later one keeps it. */
#include "policy/snapshot_name.h"
#include "proto/e2b_snapshots.pb-c.h"
#include "supervisor/gateway/e2b/pages.h"
#include "supervisor/gateway/e2b/query.h"

static void print_snapshot(FILE *out, const void *item)
{
	const Stored *snapshot = item;
	struct json_object object = json_begin(out);

	json_add_string(&object, "snapshotID", snapshot->id);
	json_add_key(&object, "names");
	(void)fputc('[', out);
	if (*snapshot->name)
		json_print_string(out, snapshot->name);
	(void)fputc(']', out);
	json_end(&object);
}

/* A create takes either, and looks for a template first. */
static int check_name(struct e2b_request *request, const char *text, struct error *err)
{
	struct api_request *api = &request->api;
	const char *slash = strchr(text, '/');
	Nothing nothing = NOTHING__INIT;
	char name[SNAPSHOT_NAME_SIZE];

	if (!snapshot_name_parse(slash ? slash + 1 : text, "", name))
		return 0; /* cubbyd says why not. */
	api->call = API_CALL("", TEMPLATES, templates, &nothing);
	if (api_start(api, NULL, err) < 0)
		return -1;
	while (!dialogue_ended(&api->dialogue)) {
		if (api_next(api, err) < 0)
			return -1;
		for (size_t i = 0; i < api->dialogue.answer->n_templates; i++)
			if (streq(api->dialogue.answer->templates[i]->template_->name, name))
				return fail(err, ERR_INVALID_ARGUMENT,
					    "%s is a template; give the snapshot another name",
					    name);
	}
	return 0;
}

static int serve_create(struct e2b_request *request, struct error *err)
{
	const E2bSnapshot *body = request->body;
	SnapshotCall wanted = SNAPSHOT_CALL__INIT;
	const Answer *answer;

	if (body->memory)
		return e2b_refuse(
			err, "a snapshot of memory",
			"it holds only files; ask for mode: 'filesystem', or for no mode");
	if (*body->name && check_name(request, body->name, err) < 0)
		return -1;
	wanted.name = body->name;
	E2B_CALL(request, SNAPSHOT, snapshot, &wanted);
	if (api_ask(&request->api, err) < 0)
		return -1;
	answer = request->api.dialogue.answer;
	if (answer->n_storage != 1)
		return dialogue_malformed(err);
	print_snapshot(request->api.out, answer->storage[0]);
	return e2b_send(request, 201, err);
}

/* A name with no tag matches every tag. */
static bool is_called(const Stored *snapshot, const char *text)
{
	char name[SNAPSHOT_NAME_SIZE];

	if (!snapshot_name_parse(text, snapshot->tenant, name))
		return false;
	return streq(snapshot->id, name) || streq(snapshot->name, name) ||
	       (!strchr(text, ':') && starts_with(snapshot->name, name) &&
		snapshot->name[strlen(name)] == ':');
}

static bool is_wanted(const E2bSnapshotList *query, const Stored *snapshot)
{
	return (!*query->sandboxid || streq(snapshot->sandbox, query->sandboxid)) &&
	       (!*query->name || is_called(snapshot, query->name));
}

/* The newest first. */
static int add_snapshots(struct api_request *request, struct page *page, const void *query,
			 struct error *err)
{
	const Answer *answer = request->dialogue.answer;
	char key[E2B_KEY_TEXT];

	for (size_t i = 0; i < answer->n_storage; i++) {
		const Stored *snapshot = answer->storage[i];

		(void)e2b_page_key(snapshot->created_ns, snapshot->id, false, key);
		if (is_wanted(query, snapshot) &&
		    page_offer(page, key, print_snapshot, snapshot, err) < 0)
			return -1;
	}
	return 0;
}

static int serve_list(struct e2b_request *request, struct error *err)
{
	auto_message E2bSnapshotList *query =
		e2b_read_query(request, &e2b_snapshot_list__descriptor, err);
	auto_page struct page page = { 0 };
	StoredName all = STORED_NAME__INIT;

	if (!query || e2b_start_page(&page, query->limit, query->nexttoken, err) < 0)
		return -1;
	E2B_CALL(request, LIST_STORED, list_stored, &all);
	if (api_fill_page(&request->api, &page, add_snapshots, query, err) < 0)
		return -1;
	return e2b_send_page(request, &page, err);
}

static int serve_delete(struct e2b_request *request, struct error *err)
{
	StoredName name = STORED_NAME__INIT;

	/* The SDKs' call to remove a template's tags has the path of a snapshot called "tags". */
	if (streq(request->id, "tags") && exchange_header(request->api.exchange, "Content-Type")) {
		request->status = 501;
		return e2b_refuse(err, "tagging templates", "the admin's policy defines them");
	}
	name.id = request->id;
	request->api.call = API_CALL("", REMOVE_STORED, remove_stored, &name);
	if (api_ask(&request->api, err) == 0)
		return e2b_send_nothing(request);
	return err->code == ERR_INVALID_ARGUMENT
		       ? fail(err, ERR_NOT_FOUND, "there is no such snapshot")
		       : -1;
}

const struct e2b_route e2b_snapshot_routes[] = {
	{ "POST", "/sandboxes/{id}/snapshots", E2B_CONTROL, &e2b_snapshot__descriptor,
	  serve_create },
	{ "GET", "/snapshots", E2B_CONTROL, NULL, serve_list },
	{ "DELETE", "/templates/{id}", E2B_CONTROL, NULL, serve_delete },
	{ 0 },
};
