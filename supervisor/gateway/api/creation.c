/* Creating a sandbox: to keep, or for one command. */
#include "supervisor/gateway/api/api.h"

#include <sys/param.h>

#define MAX_INLINE_FILES 100

/* Leaves the sandbox in the latest answer. */
static int create(struct api_request *request, CreateCall wanted, struct error *err)
{
	auto_free char **variables =
		api_variables(request->options->env, request->options->n_env, "env", err);

	if (!variables)
		return -1;
	wanted.variables = variables;
	wanted.n_variables = request->options->n_env;
	wanted.import = request->archive.read != NULL;
	request->call.create = &wanted; /* `attach` is in the same place. */
	if (wanted.import ? api_import(request, request->archive, err) < 0
			  : api_ask(request, err) < 0)
		return -1;
	return request->dialogue.answer->sandbox ? 0 : dialogue_malformed(err);
}

int api_serve_create(struct api_request *request, struct error *err)
{
	const char *key = exchange_header(request->exchange, "Idempotency-Key");
	CreateCall wanted = *(CreateCall *)request->own;

	if (key && (request->route->flags & API_IDEMPOTENT))
		wanted.idempotency_key = (char *)key;
	if (create(request, wanted, err) < 0)
		return -1;
	return api_reply(request, &request->dialogue.answer->sandbox->base, err);
}

static int put_files(struct api_request *request, struct error *err)
{
	for (size_t i = 0; i < request->options->n_files; i++) {
		const InlineFile *file = request->options->files[i];
		ProtobufCBinaryData bytes = { 0 };
		FilePut put = FILE_PUT__INIT;

		if (file->bytes_case == INLINE_FILE__BYTES_CONTENT)
			bytes = (ProtobufCBinaryData){ strlen(file->content),
						       (uint8_t *)file->content };
		else if (file->bytes_case == INLINE_FILE__BYTES_CONTENT_BASE64)
			bytes = file->content_base64;
		put.path = file->path;
		if (api_read_mode(file->mode, &put.mode, err) < 0 ||
		    api_put(request, put, api_source_of(&bytes), err) < 0)
			return -1;
	}
	return 0;
}

/* Its processes end now, and its files last as long as the link. */
static int keep_for_link(struct api_request *request, struct api_link *link, struct error *err)
{
	ExportCall export = EXPORT_CALL__INIT;
	ExpireCall expire = EXPIRE_CALL__INIT;
	const Sandbox *sandbox;

	export.format = request->options->format;
	if (api_link_export(request, &export, request->options->lifetime_ms, link, err) < 0)
		return -1;
	expire.keep_ms = (uint64_t)deadline_left_ms(deadline_at(link->link.expires_ns)) + 1;
	request->call = API_CALL(request->call.sandbox, EXPIRE, expire, &expire);
	if (api_ask(request, err) < 0)
		return -1;
	sandbox = request->dialogue.answer->sandbox;
	if (sandbox && sandbox->kept_until_ns)
		link->link.expires_ns = MIN(link->link.expires_ns, sandbox->kept_until_ns);
	return 0;
}

/* Hanging up would do, but the tenant's next run might then find its place still taken. */
static void destroy(struct api_request *request)
{
	DestroyCall wanted = DESTROY_CALL__INIT;
	struct error ignored;

	request->call = API_CALL(request->call.sandbox, DESTROY, destroy, &wanted);
	if (dialogue_ended(&request->dialogue) && api_start(request, NULL, &ignored) == 0)
		(void)!dialogue_next(&request->dialogue, &ignored);
}

/* A link that cannot be made must not cost the client the command's result. */
static int end_run(struct api_request *request, struct api_result *result, struct error *err)
{
	CommandEnd end = COMMAND_END__INIT;
	struct api_link link;
	struct error refusal;
	Failure failure;

	if (request->options->link && keep_for_link(request, &link, &refusal) == 0) {
		end.download_case = COMMAND_END__DOWNLOAD_LINK;
		end.link = &link.link;
		return api_reply_result(request, result, end, err);
	}
	if (request->options->link) {
		failure = failure_from_error(&refusal);
		end.download_case = COMMAND_END__DOWNLOAD_LINK_FAILURE;
		end.link_failure = &failure;
	}
	destroy(request);
	return api_reply_result(request, result, end, err);
}

static int check_run(const struct api_request *request, struct error *err)
{
	if (exchange_header(request->exchange, "Idempotency-Key"))
		return fail(err, ERR_INVALID_ARGUMENT,
			    "a run is not remembered, so it takes no Idempotency-Key; create a "
			    "sandbox with the key, and run the command there");
	if (request->options->n_files > MAX_INLINE_FILES)
		return fail(err, ERR_INVALID_ARGUMENT, "`files` holds at most %d; send an archive",
			    MAX_INLINE_FILES);
	return api_check_command(request, request->also, err);
}

int api_serve_run(struct api_request *request, struct error *err)
{
	CreateCall wanted = *(CreateCall *)request->own;
	auto_result struct api_result *result = NULL;
	const char *agent = request->backend.agent;
	const bool events = request->events;
	auto_free char *id = NULL;

	wanted.transient = true;
	/* Or it would be given the agent's own sandbox, and end that. */
	request->backend.agent = "";
	request->events &= !request->archive.read; /* No reply can begin while a body comes. */
	if (check_run(request, err) < 0 || create(request, wanted, err) < 0)
		return -1;
	request->backend.agent = agent;
	request->events = events;
	request->call.sandbox = id = strdup(request->dialogue.answer->sandbox->id);
	if (!id)
		return api_no_memory(err);
	if (put_files(request, err) == 0 && (result = api_execute(request, request->also, err)))
		return end_run(request, result, err);
	destroy(request);
	return -1;
}
