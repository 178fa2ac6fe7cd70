/* From a request to its route. */
#include "supervisor/gateway/e2b/e2b.h"

static const struct e2b_route *const tables[] = { e2b_process_routes,  e2b_file_routes,
						  e2b_sandbox_routes,  e2b_watch_routes,
						  e2b_snapshot_routes, e2b_metrics_routes };

/* Every path of E2B's starts with one of these. The text is for those that no route has. */
static const struct area {
	const char *prefix, *refusal;
	enum e2b_kind kind;
} areas[] = {
	{ "/sandboxes", "this call on a sandbox" },
	{ "/v2/sandboxes", "this call on a sandbox" },
	{ "/snapshots", "this call on a snapshot" },
	{ "/templates/aliases", "looking up templates; `cubby template ls` lists them" },
	{ "/templates", "building or tagging templates; the admin's policy defines them" },
	{ "/v2/templates", "building templates; the admin's policy defines them" },
	{ "/v3/templates", "building templates; the admin's policy defines them" },
	{ "/volumes", "volumes; a template can mount a folder or a bucket" },
	{ "/volumecontent", "volumes; a template can mount a folder or a bucket" },
	{ "/secrets", "secrets; give a sandbox variables" },
	{ "/health", "this method", E2B_PLAIN },
	{ "/files", "this call on files", E2B_PLAIN },
	{ "/process.Process", "this call on a process", E2B_UNARY },
	{ "/filesystem.Filesystem", "this call on files", E2B_UNARY },
};

static const struct area *find_area(const char *path)
{
	for (size_t i = 0; i < ARRAY_LEN(areas); i++)
		if (starts_with(path, areas[i].prefix) &&
		    strchr("/", path[strlen(areas[i].prefix)]))
			return &areas[i];
	return NULL;
}

bool e2b_has_path(const char *path)
{
	return find_area(path) != NULL;
}

static const struct e2b_route *find_route(const struct exchange *exchange)
{
	for (size_t i = 0; i < ARRAY_LEN(tables); i++)
		for (const struct e2b_route *route = tables[i]; route->path; route++)
			if (streq(route->method, exchange->method) &&
			    api_path_matches(route->path, exchange->path))
				return route;
	return NULL;
}

/* Not 404, which the SDKs take for an answer about the object. */
static int refuse_route(struct e2b_request *request, struct error *err)
{
	const struct area *area = find_area(request->api.exchange->path);

	request->status = 501;
	request->connect_code = "unimplemented";
	return fail(err, ERR_INVALID_ARGUMENT, "Cubby does not support %s",
		    area ? area->refusal : "this path");
}

static void request_done(struct e2b_request *request)
{
	api_request_done(&request->api);
	frame_message_free(&request->body);
	free(request->id);
	free(request->user);
}

static int serve(struct e2b_request *request, const char *sandbox, struct error *err)
{
	long start;

	if (e2b_read_request(request, sandbox, err) < 0 || request->route->serve(request, err) < 0)
		return -1;
	if (request->route->kind < E2B_STREAM)
		return 0;
	start = e2b_begin_message(request);
	(void)fputs("{}", request->api.out);
	e2b_end_message(request, start, ENVELOPE_LAST);
	return e2b_flush(request, err);
}

/* A caller that is not known learns nothing else. */
static void put_the_token_first(struct e2b_request *request, struct error *err)
{
	struct error refusal;

	if (request->api.called || err->code == ERR_UNAUTHENTICATED ||
	    request->api.backend.signature ||
	    exchange_authenticate(request->api.exchange, &refusal) == 0)
		return;
	*err = refusal;
	request->status = 0;
	request->connect_code = NULL;
}

int e2b_serve(struct exchange *exchange, const char *sandbox, struct error *err)
{
	const struct area *area = find_area(exchange->path);
	const struct e2b_route unknown = { "", "", area ? area->kind : E2B_PLAIN, NULL,
					   refuse_route };
	__attribute__((cleanup(request_done))) struct e2b_request request = {
		{ exchange, .call = CALL__INIT, .dialogue = BACKEND_DIALOGUE },
		find_route(exchange) ?: &unknown,
	};

	if (api_request_open(&request.api, err) < 0)
		return -1;
	if (serve(&request, sandbox, err) == 0)
		return 0;
	put_the_token_first(&request, err);
	return request.id ? e2b_tell_failure(&request, err) : -1;
}
