/* The tools for a sandbox as a whole, and the sandbox that a model is pinned to. */
#include "supervisor/gateway/mcp/tools.h"

#define MAX_TEMPLATES 50

static const Sandbox *ask_for_sandbox(struct mcp_use *use, Call *call, struct error *err)
{
	const Answer *answer = mcp_ask(use, call, err);

	if (answer && (!answer->sandbox || !answer->sandbox->environment))
		return (void)dialogue_malformed(err), NULL;
	return answer ? answer->sandbox : NULL;
}

static const Sandbox *create(struct mcp_use *use, const char *template, struct error *err)
{
	CreateCall wanted = CREATE_CALL__INIT;

	wanted.template_ = (char *)template;
	use->sandbox = "";
	return ask_for_sandbox(use, MCP_CALL(CREATE, create, &wanted), err);
}

static int give_sandbox(struct mcp_use *use, const Sandbox *sandbox)
{
	SandboxResult result = SANDBOX_RESULT__INIT;

	if (!sandbox)
		return -1;
	result.id = sandbox->id;
	result.template_ = sandbox->template_;
	result.workspace = sandbox->environment->workdir;
	result.expires_ns = sandbox->expires_ns;
	result.app_port = sandbox->app_port;
	if (sandbox->app_port)
		result.app_case = SANDBOX_RESULT__APP_APP_PORT;
	return mcp_give(use, &result.base);
}

int mcp_create(struct mcp_use *use, const void *arguments, struct error *err)
{
	const ToolCreate *asked = arguments;

	return give_sandbox(use, create(use, asked->template_, err));
}

int mcp_extend(struct mcp_use *use, const void *arguments, struct error *err)
{
	const ToolExtend *asked = arguments;
	ExtendCall extend = EXTEND_CALL__INIT;

	extend.by_ms = asked->seconds * UINT64_C(1000);
	return give_sandbox(use, ask_for_sandbox(use, MCP_CALL(EXTEND, extend, &extend), err));
}

int mcp_destroy(struct mcp_use *use, const void *arguments, struct error *err)
{
	DestroyCall destroy = DESTROY_CALL__INIT;
	bool confined;

	(void)arguments;
	if (mcp_is_confined(use, &confined, err) < 0)
		return -1;
	if (confined)
		return fail(err, ERR_DENIED, "you have one sandbox, and cannot destroy it");
	if (!mcp_ask(use, MCP_CALL(DESTROY, destroy, &destroy), err))
		return -1;
	mcp_note(use, "The sandbox is gone, with its files.");
	mcp_end_content(use);
	return 0;
}

int mcp_link(struct mcp_use *use, const void *arguments, struct error *err)
{
	const ToolLink *asked = arguments;
	LinkResult result = LINK_RESULT__INIT;
	ExportCall export = EXPORT_CALL__INIT;
	LinkCall link = LINK_CALL__INIT;
	char url[MCP_URL_TEXT];
	const Answer *answer;

	if (asked->target_case == TOOL_LINK__TARGET_DOWNLOAD) {
		export.format = FILES_FORMAT__FILES_FORMAT_ZIP;
		export.path = asked->download;
		link.target_case = LINK_CALL__TARGET_EXPORT;
		link.export = &export;
	} else {
		link.target_case = LINK_CALL__TARGET_PORT;
		link.port = asked->port;
	}
	answer = mcp_ask(use, MCP_CALL(LINK, link, &link), err);
	if (answer && !answer->token)
		return dialogue_malformed(err);
	if (!answer || use->request->transport->locate(use->request, answer->token, url, err) < 0)
		return -1;
	result.url = url;
	result.expires_ns = answer->token->expires_ns;
	return mcp_give(use, &result.base);
}

bool mcp_is_pinned(const struct mcp_request *request)
{
	return *request->pin->sandbox || *request->backend.agent;
}

int mcp_check_pin(const struct mcp_request *request, struct error *err)
{
	if (*request->pin->template && (*request->pin->sandbox || !*request->backend.agent))
		return fail(err, ERR_INVALID_ARGUMENT,
			    "a template goes with an agent, whose sandbox it makes, and with no "
			    "other sandbox");
	return 0;
}

int mcp_is_confined(struct mcp_use *use, bool *ret, struct error *err)
{
	Nothing nothing = NOTHING__INIT;
	const Answer *answer = mcp_ask(use, MCP_CALL(WHOAMI, whoami, &nothing), err);

	if (!answer)
		return -1;
	if (!answer->token)
		return dialogue_malformed(err);
	if (answer->token->role == TOKEN__ROLE__LINK)
		use->request->authenticated = false;
	*ret = *answer->token->sandbox;
	return 0;
}

/* `ended` is an id that did not serve, or "". Another thread may have replaced it already. */
static int find_own(struct mcp_use *use, const char *ended, struct error *err)
{
	const int64_t now_ns = clock_ns(CLOCK_REALTIME);
	struct mcp_pin *pin = use->request->pin;
	const Sandbox *sandbox = NULL;
	int result = 0;

	(void)pthread_mutex_lock(&pin->lock);
	if (streq(pin->found, ended) && !(sandbox = create(use, pin->template, err)))
		result = -1;
	if (sandbox)
		(void)snprintf(pin->found, sizeof pin->found, "%s", sandbox->id);
	(void)stpcpy(use->found, pin->found);
	(void)pthread_mutex_unlock(&pin->lock);
	use->sandbox = use->found;
	if (sandbox && !pin->remembers && sandbox->created_ns >= now_ns)
		mcp_note(use, "This call began a new sandbox, without any earlier one's files.");
	return result;
}

int mcp_run_pinned(struct mcp_use *use, mcp_tool *run, const void *arguments, struct error *err)
{
	char first[MCP_SANDBOX_TEXT];

	use->sandbox = use->request->pin->sandbox;
	if (*use->sandbox)
		return run(use, arguments, err);
	if (find_own(use, "", err) < 0)
		return -1;
	if (run(use, arguments, err) == 0)
		return 0;
	if (err->code != ERR_NOT_FOUND && err->code != ERR_INVALID_STATE)
		return -1;
	(void)stpcpy(first, use->found);
	if (find_own(use, first, err) < 0 || streq(first, use->found))
		return -1;
	mcp_note(use, "Your sandbox had expired or been destroyed, so this call used a new one. "
		      "The earlier files and commands are not in it.");
	return run(use, arguments, err);
}

static void describe(FILE *out, const TemplateSummary *summary)
{
	const Template *template = summary->template_;

	if (template)
		(void)fprintf(out, "\n- %s%s%.300s", template->name,
			      *template->description ? ": " : "", template->description);
}

char *mcp_describe_templates(struct mcp_use *use)
{
	Nothing nothing = NOTHING__INIT;
	size_t size, count = 0;
	char *text = NULL;
	struct error err;
	FILE *out;

	if (mcp_start(use, MCP_CALL(TEMPLATES, templates, &nothing), &err) < 0 ||
	    !(out = open_memstream(&text, &size)))
		return NULL;
	while (!dialogue_ended(&use->dialogue) && mcp_next(use, NO_DEADLINE, &err) > 0)
		for (size_t i = 0; i < use->dialogue.answer->n_templates; i++)
			if (count++ < MAX_TEMPLATES)
				describe(out, use->dialogue.answer->templates[i]);
	if (count > MAX_TEMPLATES)
		(void)fprintf(out, "\nThere are %zu more, which the user can name.",
			      count - MAX_TEMPLATES);
	(void)fclose(out);
	return text;
}
