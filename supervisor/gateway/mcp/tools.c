/* What the model is told of each tool, and how a call reaches it. */
#include "supervisor/gateway/mcp/tools.h"

#include "supervisor/gateway/schema.h"

#define MAX_ARGUMENTS 6

enum {
	READS = 1 << 0,	     /* It changes nothing. */
	DESTROYS = 1 << 1,   /* It may do more than add. */
	OPEN_WORLD = 1 << 2, /* It may reach the network. */
	UNPINNED = 1 << 3,   /* A pinned model does not have it. */
	LINKS = 1 << 4,	     /* It needs the gateway. */
};

struct argument {
	const char *name, *description;
	bool required;
};

#define PATH "path", "Relative to the workspace, or absolute and inside it.", true
#define COMMAND_ID "command_id", "From exec with `background`.", true
#define MAX_OUTPUT "max_output", "Bytes to keep of each stream: 32768 by default, at most 262144."
#define ENCODING "encoding", "\"base64\" for the exact bytes. The default is text."

static const struct tool {
	const char *name, *title;
	mcp_tool *run;
	unsigned flags;
	const ProtobufCMessageDescriptor *input, *output;
	const char *description;
	struct argument arguments[MAX_ARGUMENTS + 1]; /* All but `sandbox`. */
} tools[] = {
	{ "create_sandbox",
	  "Create a sandbox",
	  mcp_create,
	  UNPINNED,
	  &tool_create__descriptor,
	  &sandbox_result__descriptor,
	  "Create a sandbox: a temporary, isolated Linux computer with a workspace. Pass its `id` as "
	  "`sandbox` to the other tools, and keep using that one for the whole task. The template "
	  "decides its programs, limits and network.",
	  { { "template", "The default is \"default\"." } } },
	{ "exec",
	  "Run a command",
	  mcp_exec,
	  DESTROYS | OPEN_WORLD,
	  &tool_exec__descriptor,
	  &command_result__descriptor,
	  "Run a shell command in the sandbox, and return its output and exit code. Each call starts "
	  "afresh in the workspace, with no input or terminal: files stay, but `cd` and `export` do "
	  "not. Long output keeps its start and end. Other calls on the sandbox may fail as busy "
	  "until this one returns, so do not send them in parallel with it.",
	  { { "command", "For bash, or sh where there is no bash. It may have many lines.", true },
	    { "timeout_seconds", "Kill it after this long. The default is the sandbox's limit for "
				 "a command, or in the background none." },
	    { "directory", "Start there: absolute, or relative to the workspace." },
	    { "background", "Return a `command_id` at once. For servers and long jobs." },
	    { MAX_OUTPUT },
	    { ENCODING } } },
	/* No structure: it would be a second copy of up to 1 MiB. */
	{ "read_file",
	  "Read a file",
	  mcp_read,
	  READS,
	  &tool_read__descriptor,
	  NULL,
	  "Read a file in the sandbox, at most 1 MiB a call. If there is more, a note after the "
	  "text gives the next `offset`. A PNG, JPEG, GIF or WebP file comes as an image. For a "
	  "large file, give `length`, or search it with exec.",
	  { { PATH },
	    { "offset", "The first byte to read. The default is 0." },
	    { "length", "Read at most this many bytes." },
	    { ENCODING } } },
	{ "write_file",
	  "Write a file",
	  mcp_write,
	  DESTROYS,
	  &tool_write__descriptor,
	  &file_result__descriptor,
	  "Create or replace a file in the sandbox, or add to its end. Missing folders are made. "
	  "To change part of a file, use edit_file.",
	  { { PATH },
	    { "content", "Written exactly as it is given.", true },
	    { "append", "Add to the end, in place of replacing the file." },
	    { "encoding", "\"base64\" if `content` is that. The default is text." } } },
	{ "edit_file",
	  "Edit a file",
	  mcp_edit,
	  DESTROYS,
	  &tool_edit__descriptor,
	  &file_result__descriptor,
	  "Replace a piece of text in a file in the sandbox. `old_text` must be there exactly once, "
	  "unless `replace_all` is given. The rest of the file, its line ends and its mode stay.",
	  { { PATH },
	    { "old_text", "With its exact spaces and tabs, and enough around it to be unique.",
	      true },
	    { "new_text", "What takes its place. It may be empty.", true },
	    { "replace_all", "Replace it wherever it is." } } },
	{ "list_files",
	  "List files",
	  mcp_list,
	  READS,
	  &tool_list__descriptor,
	  &list_result__descriptor,
	  "List a folder in the sandbox, at most 500 entries a call.",
	  { { "path", "The default is the workspace." },
	    { "depth", "How many levels. The default is 1." },
	    { "offset", "How many entries to skip." } } },
	{ "command_output",
	  "Read a background command's output",
	  mcp_output,
	  READS,
	  &tool_output__descriptor,
	  &command_result__descriptor,
	  "Return what a background command has written, both streams in order as `stdout`, and "
	  "whether it has ended. Its last 1 MiB is kept.",
	  { { COMMAND_ID },
	    { "offset", "The last call's `next_offset`, to get only what is new." },
	    { "wait_seconds", "First wait up to this long for the command to end." },
	    { MAX_OUTPUT },
	    { ENCODING } } },
	{ "kill_command",
	  "Kill a command",
	  mcp_kill,
	  DESTROYS,
	  &tool_kill__descriptor,
	  NULL,
	  "Kill a background command, and all that it started.",
	  { { COMMAND_ID },
	    { "signal", "Send this in place of killing it, such as 2 for Ctrl-C." } } },
	{ "create_link",
	  "Create a link for the user",
	  mcp_link,
	  LINKS,
	  &tool_link__descriptor,
	  &link_result__descriptor,
	  "Make a short-lived URL for the user's browser: to a web server in the sandbox, or to a "
	  "zip of its files. With neither `port` nor `download`, it opens the template's app. "
	  "Anyone who has the URL can use it.",
	  { { "port", "Where a server in the sandbox listens." },
	    { "download", "The folder or file to put in a zip. \".\" is the workspace." } } },
	{ "extend_sandbox",
	  "Extend a sandbox's life",
	  mcp_extend,
	  0,
	  &tool_extend__descriptor,
	  &sandbox_result__descriptor,
	  "Put off the time at which the sandbox expires, and return the new one.",
	  { { "seconds", "How much to add.", true } } },
	{ "destroy_sandbox", "Destroy a sandbox", mcp_destroy, DESTROYS | UNPINNED,
	  &tool_destroy__descriptor, NULL,
	  "Destroy a sandbox, with its files and processes, once nothing in it is needed." },
};

static bool is_offered(const struct mcp_request *request, const struct tool *tool, bool pinned)
{
	return !(pinned && (tool->flags & UNPINNED)) &&
	       (request->transport->locate || !(tool->flags & LINKS));
}

static void describe_argument(json_t *schema, const struct argument *argument)
{
	(void)json_object_set_new(
		json_object_get(json_object_get(schema, "properties"), argument->name),
		"description", json_string(argument->description));
	if (argument->required)
		(void)json_array_append_new(json_object_get(schema, "required"),
					    json_string(argument->name));
}

static json_t *input_schema(const struct tool *tool, bool pinned)
{
	static const struct argument sandbox = { "sandbox", "The `id` from create_sandbox.", true };
	json_t *schema = schema_of(tool->input, SCHEMA_READ, NULL);

	(void)json_object_set_new(schema, "required", json_array());
	if (pinned)
		(void)json_object_del(json_object_get(schema, "properties"), sandbox.name);
	else if (decode_find(tool->input, sandbox.name))
		describe_argument(schema, &sandbox);
	for (const struct argument *argument = tool->arguments; argument->name; argument++)
		describe_argument(schema, argument);
	return schema;
}

static json_t *output_schema(const struct tool *tool)
{
	json_t *schema = tool->output ? schema_of(tool->output, SCHEMA_WRITTEN, NULL) : NULL;

	(void)json_object_set_new(json_object_get(schema, "properties"), "note",
				  json_pack("{ss}", "type", "string"));
	return schema;
}

static void print_tool(FILE *out, const struct tool *tool, bool pinned, const char *templates)
{
	auto_json json_t *rest =
		json_pack("{ss ss so so* s{sb sb sb sb}}", "name", tool->name, "title", tool->title,
			  "inputSchema", input_schema(tool, pinned), "outputSchema",
			  output_schema(tool), "annotations", "readOnlyHint", tool->flags & READS,
			  "idempotentHint", tool->flags & READS, "destructiveHint",
			  tool->flags & DESTROYS, "openWorldHint", tool->flags & OPEN_WORLD);

	(void)fputc('{', out);
	if (json_dumpf(rest, out, JSON_EMBED) == 0)
		(void)fputs(", ", out);
	(void)fputs("\"description\": \"", out);
	json_print_escaped(out, tool->description, strlen(tool->description));
	if (tool->run == mcp_create && templates && *templates) {
		(void)fputs(" The templates are:", out);
		json_print_escaped(out, templates, strlen(templates));
	}
	(void)fputs("\"}", out);
}

static void use_done(struct mcp_use *use)
{
	backend_done(&use->dialogue);
}

#define auto_use __attribute__((cleanup(use_done)))

/* Clients ask as they start, so the list is given even while cubbyd is away. */
int mcp_list_tools(struct mcp_request *request, FILE *out)
{
	auto_use struct mcp_use use = { request, .sandbox = "", .dialogue = BACKEND_DIALOGUE,
					.out = out };
	bool pinned = mcp_is_pinned(request);
	auto_free char *templates = NULL;
	const char *before = "\"tools\": [";
	struct error err;

	if (mcp_string(request->params, "cursor"))
		return mcp_refuse(request, MCP_INVALID_PARAMS, "the list has no further pages");
	if (!pinned && mcp_is_confined(&use, &pinned, &err) == 0 && !pinned)
		templates = mcp_describe_templates(&use);
	for (const struct tool *tool = tools; tool < tools + ARRAY_LEN(tools); tool++) {
		if (!is_offered(request, tool, pinned))
			continue;
		(void)fputs(before, out);
		print_tool(out, tool, pinned, templates);
		before = ", ";
	}
	(void)fputc(']', out);
	return 0;
}

/* write_file takes its content from the JSON itself: that may be long, and may hold NUL. */
static void *read_arguments(const struct tool *tool, json_t *given, struct error *err)
{
	auto_json json_t *rest = json_copy(given);
	auto_message void *message = NULL;
	void *result;

	if (tool->run == mcp_write && json_is_string(json_object_get(rest, "content")))
		(void)json_object_del(rest, "content");
	if (!(message = decode_message(tool->input, rest, err)))
		return NULL;
	for (const struct argument *argument = tool->arguments; argument->name; argument++) {
		const json_t *value = json_object_get(given, argument->name);

		if (argument->required && (!value || json_is_null(value)))
			return error_set(err, ERR_INVALID_ARGUMENT, "give `%s`", argument->name),
			       NULL;
	}
	result = message;
	message = NULL;
	return result;
}

/* With no `sandbox`, cubbyd takes the one that the token is confined to, if it has one. */
static int run(struct mcp_use *use, const struct tool *tool, struct error *err)
{
	auto_message void *arguments = read_arguments(tool, use->arguments, err);
	const char *sandbox = mcp_string(use->arguments, "sandbox");
	bool confined = false;
	struct error ignored;

	if (!arguments)
		return -1;
	if (mcp_is_pinned(use->request))
		return sandbox ? fail(err, ERR_INVALID_ARGUMENT,
				      "you have one sandbox, so leave out `sandbox`")
			       : mcp_run_pinned(use, tool->run, arguments, err);
	use->sandbox = sandbox ? sandbox : "";
	if (tool->run(use, arguments, err) == 0)
		return 0;
	if (err->code != ERR_NOT_FOUND || *use->sandbox || tool->run == mcp_create ||
	    mcp_is_confined(use, &confined, &ignored) < 0 || confined)
		return -1;
	return fail(err, ERR_INVALID_ARGUMENT, "give `sandbox`: the `id` from create_sandbox");
}

static const struct tool *find_tool(const struct mcp_request *request, const char *name)
{
	for (const struct tool *tool = tools; name && tool < tools + ARRAY_LEN(tools); tool++)
		if (streq(tool->name, name) && is_offered(request, tool, mcp_is_pinned(request)))
			return tool;
	return NULL;
}

int mcp_call_tool(struct mcp_request *request, FILE *out)
{
	const char *name = mcp_string(request->params, "name");
	const struct tool *tool = find_tool(request, name);
	auto_use struct mcp_use use = { request, .sandbox = "", .dialogue = BACKEND_DIALOGUE,
					.out = out };
	struct error err;

	use.arguments = json_object_get(request->params, "arguments");
	if (json_is_null(use.arguments))
		use.arguments = NULL;
	if (!tool)
		return mcp_refuse(request, MCP_INVALID_PARAMS,
				  "there is no tool \"%.80s\"; tools/list has their names",
				  name ? name : "");
	if (use.arguments && !json_is_object(use.arguments))
		return mcp_refuse(request, MCP_INVALID_PARAMS, "`arguments` must be an object");
	if (run(&use, tool, &err) < 0)
		mcp_give_failure(&use, &err);
	return 0;
}
