/* /openapi.json, from the table of routes and the messages' descriptors. */
#include "config.h"
#include "supervisor/gateway/api/api.h"
#include "supervisor/gateway/schema.h"

#include <pthread.h>

#define EVENTS_TEXT                                                                            \
	"Server-sent events, each with JSON as its data. Of a command: approval (Approval), "  \
	"started (CommandStart), stdout and stderr (CommandPiece), and exit (Exit with "       \
	"CommandEnd) or running (Command). Of a watch: ready, and change (FileEvent). Of the " \
	"audit trail: record (AuditRecord), and ready. Any stream may end with error (Failure)."

/* A name means the same on every route that has it. */
static const char *const glossary[][2] = {
	{ "after", "Only records with a higher id." },
	{ "agent", "The caller's key for an agent: for the audit trail, and to find its sandbox." },
	{ "append", "Add to the file's end." },
	{ "argv", "A program and its arguments. Give this or `command`." },
	{ "background", "Reply 202 once it has started, and keep its output for `logs`." },
	{ "command", "Shell text, for bash or else sh. In a path, a command's id." },
	{ "cursor", "The `next` of the page before." },
	{ "depth", "How many levels to list. The default is 1." },
	{ "directory", "Where it runs: absolute, or relative to the workspace." },
	{ "encoding", "Of stdout and stderr. Text has U+FFFD for bytes that are not UTF-8." },
	{ "env", "Variables. In a query, each is NAME=value." },
	{ "excludes", "Globs for what the archive's transfer leaves out." },
	{ "failed", "Only records whose outcome is an error code." },
	{ "files", "At most 100, written before the command runs." },
	{ "follow", "Go on with what comes later." },
	{ "format", "Of the archive. The default is tar.gz." },
	{ "history", "A line for each recent measurement of `sandbox`, oldest first." },
	{ "keep_ms", "Keep the files only this long, if that is less than the spec's retention." },
	{ "last", "Only this many records, the newest." },
	{ "lifetime_ms", "How long the token or the link lasts." },
	{ "limit", "The most items in the page: 100, unless this says from 1 to 1000." },
	{ "link", "Keep the workspace for a while, and give a link that downloads it." },
	{ "live", "Only the sandboxes that are running or paused." },
	{ "max_output", "The bytes kept of each stream: 1 MiB, unless this says up to 8 MiB." },
	{ "mode", "A new file's permissions, in octal. The default is 644." },
	{ "newest_first", "In the opposite order." },
	{ "offset", "Leave out this many bytes, counted over both streams." },
	{ "only", "Only these sandboxes, at most 100." },
	{ "path", "Relative to the workspace, or absolute as a command would write it." },
	{ "port", "A number, or `app` for the template's app." },
	{ "sandbox", "Only this sandbox." },
	{ "search", "Part of an id, a name, an agent, a template, a tenant or a label." },
	{ "shared", "A name, under which agents can share it." },
	{ "signal", "Its number. The default, 9, kills all that the command started." },
	{ "snapshot", "Start from this snapshot's files." },
	{ "states", "Only sandboxes in one of these states." },
	{ "sync", "Reply only when it is on the disk." },
	{ "tenant", "For root's admin token: the tenant to act for." },
	{ "terminal", "Give a background command a terminal of this size." },
	{ "ticket", "Reply with a ticket, which /v1/redeem exchanges for the token, once." },
	{ "timeout_ms", "The default is the spec's command_timeout, or in the background none." },
	{ "totals", "Only the tenants' lines, as last measured." },
	{ "url", "Fill the workspace from the archive there." },
	{ "window", "The new size of the command's terminal." },
};

static const struct {
	const char *status, *name, *description;
} failures[] = {
	{ "400", "Invalid", "invalid_argument or invalid_path" },
	{ "401", "Unauthenticated", "unauthenticated: no valid token or link" },
	{ "403", "Denied", "denied: by the token's role, the policy, a rule or an approver" },
	{ "404", "NotFound", "not_found, also for another tenant's; or file_not_found" },
	{ "409", "Conflict", "busy, in_use or invalid_state" },
	{ "413", "TooLarge", "transfer_too_large, import_too_large or export_too_large" },
	{ "429", "LimitReached", "limit_reached" },
	{ "default", "Failure", "disk_full (507), unavailable (503), internal (500), or another" },
};

static json_t *schemas;
static char *document;

static void set(json_t *object, const char *key, json_t *value)
{
	(void)json_object_set_new(object, key, value);
}

static json_t *explained(json_t *object, const char *name)
{
	for (size_t i = 0; i < ARRAY_LEN(glossary); i++)
		if (streq(glossary[i][0], name))
			set(object, "description", json_string(glossary[i][1]));
	return object;
}

static json_t *written(const ProtobufCMessageDescriptor *type)
{
	return schema_of(type, SCHEMA_WRITTEN, schemas);
}

static json_t *text_schema(void)
{
	return json_pack("{ss}", "type", "string");
}

static json_t *file_schema(void)
{
	return json_pack("{ss ss}", "type", "string", "contentMediaType", BYTES_TYPE);
}

static void add_content(json_t *holder, const char *type, json_t *schema)
{
	if (!json_object_get(holder, "content"))
		set(holder, "content", json_object());
	set(json_object_get(holder, "content"), type, json_pack("{so}", "schema", schema));
}

static void add_parameter(json_t *list, const char *name, const char *place, json_t *schema)
{
	(void)json_array_append_new(
		list, explained(json_pack("{ss ss sb so}", "name", name, "in", place, "required",
					  streq(place, "path"), "schema", schema),
				name));
}

static json_t *field_schema(const struct api_route *route, const char *name, bool in_query)
{
	size_t part;
	const ProtobufCFieldDescriptor *field = api_find_field(route, name, &part);

	if (in_query && json_is_map(field))
		return json_pack("{ss so}", "type", "array", "items", text_schema());
	return schema_of_field(field, SCHEMA_READ, schemas);
}

static json_t *parameters_of(const struct api_route *route)
{
	char text[API_FIELDS_TEXT], *rest = text;
	json_t *list = json_array();

	for (const char *name = route->path; (name = strchr(name, '{'));) {
		name++;
		(void)snprintf(text, sizeof text, "%.*s", (int)strcspn(name, "}"), name);
		add_parameter(list, text, "path", text_schema());
	}
	for ((void)api_list_fields(route, text); rest;) {
		const char *name = strsep(&rest, " ");

		if (api_takes_query(route, name))
			add_parameter(list, name, "query", field_schema(route, name, true));
	}
	if (route->flags & API_RANGES)
		add_parameter(list, "Range", "header", text_schema());
	if (route->flags & API_IDEMPOTENT)
		add_parameter(list, "Idempotency-Key", "header", text_schema());
	return list;
}

static json_t *object_schema(json_t *properties)
{
	return json_pack("{ss so sb}", "type", "object", "properties", properties,
			 "additionalProperties", false);
}

static json_t *json_body_of(const struct api_route *route)
{
	char text[API_FIELDS_TEXT], *rest = text;
	json_t *properties = json_object();

	for ((void)api_list_fields(route, text); rest;) {
		const char *name = strsep(&rest, " ");

		set(properties, name, explained(field_schema(route, name, false), name));
	}
	return object_schema(properties);
}

static json_t *body_of(const struct api_route *route)
{
	json_t *body = json_object();

	if (api_takes_json(route))
		add_content(body, JSON_TYPE, json_body_of(route));
	if (route->flags & (API_RAW | API_ARCHIVE))
		add_content(body, BYTES_TYPE, file_schema());
	if (route->flags & API_ARCHIVE)
		add_content(body, FORM_TYPE,
			    object_schema(json_pack("{so so}", "request", json_body_of(route),
						    "archive", file_schema())));
	if (route->flags & API_FORM)
		add_content(body, FORM_TYPE,
			    object_schema(json_pack("{s{ss so}}", "file", "type", "array", "items",
						    file_schema())));
	return body;
}

static json_t *page_of(json_t *item)
{
	return json_pack("{ss s{s{ss so} s{s[ss]}} s[ss]}", "type", "object", "properties", "items",
			 "type", "array", "items", item, "next", "type", "string", "null",
			 "required", "items", "next");
}

static json_t *reply_schema(const struct api_route *route)
{
	const ProtobufCMessageDescriptor *type =
		route->answer ? api_answer_field(route)->descriptor : route->reply[0];
	json_t *parts;

	if (!type)
		return json_pack("{ss}", "type", "object");
	if (route->flags & API_PAGED)
		return page_of(written(type));
	if (route->flags & API_FORM)
		return json_pack("{s[oo]}", "oneOf", written(type), page_of(written(type)));
	if (!route->reply[1])
		return written(type);
	parts = json_array();
	for (size_t i = 0; i < API_REPLY_PARTS && route->reply[i]; i++)
		(void)json_array_append_new(parts, written(route->reply[i]));
	return json_pack("{so}", "allOf", parts);
}

static json_t *response(const char *description, const char *type, json_t *schema)
{
	json_t *object = json_pack("{ss}", "description", description);

	if (type)
		add_content(object, type, schema);
	return object;
}

static json_t *success_of(const struct api_route *route)
{
	json_t *success = response("Done", NULL, NULL);

	if (route->flags & API_DOWNLOAD)
		add_content(success, BYTES_TYPE, file_schema());
	else if (route->flags & API_TEXT)
		add_content(success, METRICS_TYPE, text_schema());
	else if (api_status(route) != 204 && route->serve != api_serve_events)
		add_content(success, JSON_TYPE, reply_schema(route));
	if (route->flags & API_EVENTS)
		add_content(success, EVENTS_TYPE,
			    json_pack("{ss ss}", "type", "string", "description", EVENTS_TEXT));
	return success;
}

static json_t *responses_of(const struct api_route *route)
{
	const bool has_caller = route->operation && route->operation != CALL__OPERATION_HEALTH;
	json_t *responses = json_object();
	char status[16];

	(void)snprintf(status, sizeof status, "%u", api_status(route));
	set(responses, status, success_of(route));
	if (api_offers(route, "background"))
		set(responses, "202",
		    response("Started in the background", JSON_TYPE,
			     written(&command__descriptor)));
	if (route->flags & API_RANGES) {
		set(responses, "206", response("The range", BYTES_TYPE, file_schema()));
		set(responses, "416",
		    response("The range is past the end", JSON_TYPE,
			     written(&failure__descriptor)));
	}
	for (size_t i = has_caller ? 0 : ARRAY_LEN(failures) - 1; i < ARRAY_LEN(failures); i++)
		set(responses, failures[i].status,
		    json_pack("{ss+}", "$ref", "#/components/responses/", failures[i].name));
	return responses;
}

static void add_route(json_t *paths, const struct api_route *route)
{
	const ProtobufCFieldDescriptor *field =
		protobuf_c_message_descriptor_get_field(&call__descriptor, route->operation);
	json_t *operation =
		json_pack("{ss ss ss* so so}", "operationId", route->name, "summary",
			  route->summary, "x-cubby-operation", field ? field->name : NULL,
			  "parameters", parameters_of(route), "responses", responses_of(route));
	char method[8] = "";

	if (*route->method == 'P')
		set(operation, "requestBody", body_of(route));
	if (route->flags & API_OPEN)
		set(operation, "security", json_array());
	for (size_t i = 0; route->method[i]; i++)
		method[i] = (char)(route->method[i] - 'A' + 'a');
	if (!json_object_get(paths, route->path))
		set(paths, route->path, json_object());
	set(json_object_get(paths, route->path), method, operation);
}

static void write_document(void)
{
	const ProtobufCMessageDescriptor *const events[] = { &command_start__descriptor,
							     &command_piece__descriptor,
							     &file_event__descriptor };
	json_t *paths = json_object(), *responses = json_object();
	auto_json json_t *whole = NULL;

	schemas = json_object();
	for (size_t i = 0; i < api_route_count; i++)
		add_route(paths, &api_routes[i]);
	for (size_t i = 0; i < ARRAY_LEN(failures); i++)
		set(responses, failures[i].name,
		    response(failures[i].description, JSON_TYPE, written(&failure__descriptor)));
	for (size_t i = 0; i < ARRAY_LEN(events); i++)
		json_decref(written(events[i]));
	whole = json_pack("{ss s{ss ss ss} s[{s[]}] so s{so so s{s{ss ss}}}}", "openapi", "3.1.0",
			  "info", "title", "Cubby", "version", CUBBY_VERSION, "summary",
			  "Sandboxes for AI agents", "security", "token", "paths", paths,
			  "components", "schemas", schemas, "responses", responses,
			  "securitySchemes", "token", "type", "http", "scheme", "bearer");
	document = json_dumps(whole, JSON_COMPACT);
}

int api_serve_openapi(struct api_request *request, struct error *err)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	(void)pthread_once(&once, write_document);
	return document ? exchange_reply(request->exchange, 200, JSON_TYPE, document,
					 strlen(document))
			: api_no_memory(err);
}
