/* From a request to its route, and from a failure to its reply. */
#include "supervisor/gateway/api/api.h"

#include <stdio_ext.h>

#define SMALL_BODY (64 * KIB)

bool api_path_matches(const char *pattern, const char *path)
{
	while (*pattern) {
		if (*pattern == '{' && *path && *path != '/') {
			pattern = strchr(pattern, '}') + 1;
			path += strcspn(path, "/");
		} else if (*pattern == '{' || *pattern++ != *path++) {
			return false;
		}
	}
	return !*path;
}

static const struct api_route *find_route(const struct exchange *exchange)
{
	for (size_t i = 0; i < api_route_count; i++)
		if (streq(api_routes[i].method, exchange->method) &&
		    api_path_matches(api_routes[i].path, exchange->path))
			return &api_routes[i];
	return NULL;
}

static int refuse_path(struct exchange *exchange, struct error *err)
{
	char methods[64] = "", *end = methods;

	if (exchange_authenticate(exchange, err) < 0)
		return -1;
	for (size_t i = 0; i < api_route_count; i++)
		if (api_path_matches(api_routes[i].path, exchange->path))
			end = stpcpy(stpcpy(end, *methods ? ", " : ""), api_routes[i].method);
	if (!*methods && exchange->path[1] && !strrchr(exchange->path, '/')[1])
		return fail(
			err, ERR_NOT_FOUND,
			"no route ends with a slash; leave it out, or give the id that is missing");
	if (!*methods)
		return fail(err, ERR_NOT_FOUND, "there is no such route; /openapi.json lists them");
	exchange_add_header(exchange, "Allow", methods);
	error_set(err, ERR_INVALID_ARGUMENT, "this route takes only %s", methods);
	return exchange_reply_error(exchange, 405, err);
}

int api_request_open(struct api_request *request, struct error *err)
{
	request->out = open_memstream(&request->text, &request->size);
	if (!request->out)
		return api_no_memory(err);
	(void)__fsetlocking(request->out, FSETLOCKING_BYCALLER);
	return 0;
}

void api_request_done(struct api_request *request)
{
	backend_done(&request->dialogue);
	for (size_t i = 0; i < API_PARTS; i++)
		frame_message_free(&request->parts[i]);
	if (request->out)
		(void)fclose(request->out);
	free(request->text);
	free(request->form);
	free(request->segments);
}

static int serve(struct api_request *request, struct error *err)
{
	const struct api_route *route = request->route;

	if (api_request_open(request, err) < 0)
		return -1;
	request->events = (route->flags & API_EVENTS) &&
			  exchange_lists(request->exchange, "Accept", EVENTS_TYPE);
	if (api_read_input(request, err) < 0)
		return -1;
	if (route->serve)
		return route->serve(request, err);
	return (route->flags & API_PAGED ? api_serve_page : api_serve_plainly)(request, err);
}

/*
 * The call itself proves the token, so a request that goes well costs one round trip. One that has
 * much to read first, or that fails sooner, is made to prove it on its own.
 */
int api_serve(struct exchange *exchange, struct error *err)
{
	__attribute__((cleanup(api_request_done))) struct api_request request = {
		exchange, find_route(exchange), .call = CALL__INIT, .dialogue = BACKEND_DIALOGUE
	};
	struct error refusal;
	Failure failure;

	if (!request.route)
		return refuse_path(exchange, err);
	request.called = request.route->flags & API_OPEN;
	if (!request.called && (exchange->size > SMALL_BODY || !*exchange->backend.token)) {
		if (exchange_authenticate(exchange, err) < 0)
			return -1;
		request.called = true;
	}
	if (serve(&request, err) == 0)
		return 0;
	if (!request.called && exchange_authenticate(exchange, &refusal) < 0)
		*err = refusal;
	api_reword(err);
	if (!request.begun)
		return -1;
	failure = failure_from_error(err);
	return api_event(&request, "error", &failure.base, &refusal);
}
