/* Every route: what it takes, which operation it is, and what it gives. */
#include "supervisor/gateway/api/api.h"

#define SANDBOX API_SANDBOXES "{id}"
#define COMMAND SANDBOX "/commands/{command}"
#define OP(name) CALL__OPERATION_##name

#define SETTINGS "template spec environment env skills snapshot workspaces"
#define CREATION SETTINGS " url excludes labels network"
#define OUTPUT "encoding max_output"
#define EXECUTION "argv command stdin stdin_base64 directory timeout_ms " OUTPUT
#define EXPORT "format path excludes"
#define RESULT                                                                           \
	{                                                                                \
		&exit__descriptor, &command_end__descriptor, &command_output__descriptor \
	}

static int serve_network(struct api_request *request, struct error *err)
{
	NetworkCall network = NETWORK_CALL__INIT;

	network.rules = request->also;
	request->call.network = &network;
	return api_serve_plainly(request, err);
}

/* clang-format off */
#define STORED(folder, kind, Kind, text)                                                           \
	{ "GET", "/v1/" folder, "list" Kind "s", "List " text "s", OP(LIST_STORED),                \
	  NULL, "storage", API_PAGED, .fixed = { "kind", kind } },                                 \
	{ "GET", "/v1/" folder "/{id}", "get" Kind, "Show a " text, OP(LIST_STORED),               \
	  NULL, "storage", .fixed = { "kind", kind } },                                            \
	{ "DELETE", "/v1/" folder "/{id}", "remove" Kind, "Remove a " text, OP(REMOVE_STORED),     \
	  .fixed = { "kind", kind } },                                                             \
	{ "GET", "/v1/" folder "/{id}/archive", "export" Kind, "Download a " text " as an archive",\
	  OP(EXPORT_STORED), EXPORT, NULL, API_DOWNLOAD, .also = &export_call__descriptor,         \
	  .fixed = { "kind", kind }, .serve = api_serve_stored_archive }

const struct api_route api_routes[] = {
	{ "GET", "/healthz", "health", "Say whether Cubby is fit to serve", OP(HEALTH),
	  .flags = API_OPEN, .serve = api_serve_health, .reply = { &health__descriptor } },
	{ "HEAD", "/healthz", "headHealth", "The same, with no body", OP(HEALTH),
	  .flags = API_OPEN, .serve = api_serve_health, .reply = { &health__descriptor } },
	{ "GET", "/metrics", "metrics", "Give metrics, in Prometheus's text format", OP(METRICS),
	  .flags = API_TEXT, .status = 200, .serve = api_serve_metrics },
	{ "GET", "/openapi.json", "openapi", "This document",
	  .flags = API_OPEN, .status = 200, .serve = api_serve_openapi },

	{ "POST", "/v1/sandboxes", "createSandbox", "Create a sandbox", OP(CREATE),
	  CREATION " shared life like start", "sandbox",
	  API_ARCHIVE | API_QUERY | API_IDEMPOTENT, 201, .serve = api_serve_create },
	{ "GET", "/v1/sandboxes", "listSandboxes", "List sandboxes, oldest first", OP(LIST),
	  "states search newest_first", "sandboxes", API_PAGED, .serve = api_serve_sandboxes },
	{ "GET", SANDBOX, "getSandbox", "Show a sandbox", OP(INSPECT), NULL, "sandbox" },
	{ "DELETE", SANDBOX, "destroySandbox", "Destroy a sandbox and its files", OP(DESTROY) },
	{ "POST", SANDBOX "/extend", "extendSandbox", "Change when its time is up", OP(EXTEND),
	  "by_ms from_now_ms only_later ending", "sandbox" },
	{ "POST", SANDBOX "/stop", "stopSandbox", "End its processes and keep its files", OP(STOP),
	  NULL, "sandbox" },
	{ "POST", SANDBOX "/pause", "pauseSandbox", "Freeze its processes", OP(PAUSE),
	  NULL, "sandbox" },
	{ "POST", SANDBOX "/resume", "resumeSandbox", "Thaw its processes", OP(RESUME),
	  NULL, "sandbox" },
	{ "POST", SANDBOX "/reset", "resetSandbox", "Return it to its template's state", OP(RESET),
	  NULL, "sandbox" },
	{ "POST", SANDBOX "/expire", "expireSandbox", "End its life, and keep its files for a while",
	  OP(EXPIRE), "keep_ms", "sandbox" },
	{ "POST", SANDBOX "/attach", "attachAgent", "Attach an agent to a shared sandbox", OP(ATTACH),
	  SETTINGS, "sandbox", .serve = api_serve_create },
	{ "POST", SANDBOX "/detach", "detachAgent", "Detach an agent", OP(DETACH), NULL, "sandbox" },
	{ "GET", SANDBOX "/network", "getNetwork", "Show its network rules", OP(NETWORK),
	  NULL, "network" },
	{ "PUT", SANDBOX "/network", "narrowNetwork", "Narrow its network; no rules close it",
	  OP(NETWORK), "allow deny allow_cidrs deny_cidrs except_cidrs host_ports", "network",
	  .also = &network_rules__descriptor, .serve = serve_network },
	{ "DELETE", SANDBOX "/network", "resetNetwork", "Return to the spec's network rules",
	  OP(NETWORK), NULL, "network", .fixed = { "reset", "true" } },

	{ "POST", "/v1/runs", "run", "Run one command in a new sandbox, which then ends", OP(CREATE),
	  CREATION " " EXECUTION " files link lifetime_ms format", NULL,
	  API_ARCHIVE | API_QUERY | API_EVENTS, .also = &exec__descriptor,
	  .serve = api_serve_run, .reply = RESULT },
	{ "POST", SANDBOX "/exec", "exec", "Run a command", OP(EXEC),
	  EXECUTION " env background open_input terminal", NULL, API_EVENTS,
	  .serve = api_serve_exec, .reply = RESULT },
	{ "GET", SANDBOX "/commands", "listCommands", "List its commands, oldest first",
	  OP(COMMANDS), NULL, "commands", API_PAGED },
	{ "GET", COMMAND "/logs", "getLogs", "Read a background command's output", OP(LOGS),
	  "offset follow " OUTPUT, NULL, API_EVENTS, .serve = api_serve_logs,
	  .reply = { &log_position__descriptor, &command_output__descriptor } },
	{ "GET", COMMAND "/wait", "waitForCommand", "Wait until a command ends", OP(WAIT),
	  .flags = API_EVENTS, .serve = api_serve_wait,
	  .reply = { &exit__descriptor, &command_end__descriptor } },
	{ "POST", COMMAND "/kill", "killCommand", "Signal a command", OP(KILL),
	  "signal", "command" },
	{ "POST", COMMAND "/input", "feedCommand", "Give a background command input", OP(INPUT),
	  "data end window" },
	{ "POST", SANDBOX "/ports/{port}/link", "linkPort", "Make a link that opens a port's pages",
	  OP(LINK), "lifetime_ms", .status = 201, .serve = api_serve_port_link,
	  .reply = { &link__descriptor } },

	{ "PUT", SANDBOX "/files", "putFile", "Write a file", OP(PUT),
	  "path append sync mode", "entry", API_RAW | API_QUERY, .serve = api_serve_put },
	{ "POST", SANDBOX "/files", "uploadFiles", "Write the files of a form", OP(PUT),
	  "path append sync mode", "entry", API_FORM | API_QUERY, .serve = api_serve_form },
	{ "GET", SANDBOX "/files", "getFile", "Read a file", OP(GET),
	  "path", NULL, API_DOWNLOAD | API_RANGES, .serve = api_serve_get },
	{ "HEAD", SANDBOX "/files", "headFile", "Give the headers that reading a file would",
	  OP(GET), "path", NULL, API_DOWNLOAD | API_RANGES, .serve = api_serve_head },
	{ "DELETE", SANDBOX "/files", "removeFile", "Remove a file or a folder", OP(REMOVE),
	  "path recursive" },
	{ "GET", SANDBOX "/files/list", "listFiles", "List a folder, by name", OP(LIST_FILES),
	  "path depth", "entries", API_PAGED },
	{ "GET", SANDBOX "/files/stat", "statFile", "Describe a file or a folder", OP(STAT),
	  "path", "entry" },
	{ "POST", SANDBOX "/files/mkdir", "makeFolder", "Make a folder and its parents", OP(MKDIR),
	  "path", "entry", API_QUERY },
	{ "POST", SANDBOX "/files/move", "moveFile", "Move a file or a folder", OP(MOVE),
	  "path to", "entry", API_QUERY },
	{ "GET", SANDBOX "/files/watch", "watchFiles", "Follow the changes in a folder", OP(WATCH),
	  "path recursive", "events", API_EVENTS, .serve = api_serve_events },

	{ "GET", SANDBOX "/archive", "exportSandbox", "Download the workspace as an archive",
	  OP(EXPORT), EXPORT, NULL, API_DOWNLOAD, .serve = api_serve_archive },
	{ "POST", SANDBOX "/collect", "collectSandbox", "Download the workspace, and end the sandbox",
	  OP(EXPORT), EXPORT " keep_ms", NULL, API_DOWNLOAD | API_QUERY, .serve = api_serve_collect },
	{ "POST", SANDBOX "/archive/link", "linkArchive", "Make a link that downloads the workspace",
	  OP(LINK), EXPORT " lifetime_ms", NULL, API_QUERY, 201, &export_call__descriptor,
	  .serve = api_serve_archive_link, .reply = { &link__descriptor } },
	{ "GET", "/v1/links/{id}", "followLink", "Download what a link is for; the id is its secret",
	  OP(WHOAMI), NULL, NULL, API_OPEN | API_DOWNLOAD, .serve = api_serve_link },

	{ "POST", SANDBOX "/snapshots", "createSnapshot", "Take a snapshot", OP(SNAPSHOT),
	  "name", "storage", .status = 201 },
	STORED("snapshots", "snapshot", "Snapshot", "snapshot"),
	STORED("workspaces", "workspace", "Workspace", "named workspace"),

	{ "POST", "/v1/templates", "addTemplate", "Add a template, or replace one of that name",
	  OP(ADD_TEMPLATE), "*" },
	{ "GET", "/v1/templates", "listTemplates", "List templates", OP(TEMPLATES),
	  NULL, "templates", API_PAGED },
	{ "GET", "/v1/templates/{id}", "getTemplate", "Show one of the tenant's own, by name",
	  OP(OWN_TEMPLATE), NULL, "templates" },
	{ "DELETE", "/v1/templates/{id}", "removeTemplate", "Remove a template, by name",
	  OP(REMOVE_TEMPLATE) },

	{ "POST", "/v1/credentials", "addCredential", "Add a credential, or replace one of that name",
	  OP(ADD_CREDENTIAL), "name endpoint region key secret" },
	{ "GET", "/v1/credentials", "listCredentials", "List credentials, without their keys",
	  OP(CREDENTIALS), NULL, "credentials", API_PAGED },
	{ "DELETE", "/v1/credentials/{id}", "removeCredential", "Remove a credential, by name",
	  OP(REMOVE_CREDENTIAL) },

	{ "POST", "/v1/tokens", "createToken", "Create a token; only this reply has its secret",
	  OP(ADD_TOKEN), "role lifetime_ms note sandbox ticket", "token", .status = 201 },
	{ "GET", "/v1/tokens", "listTokens", "List tokens, oldest first", OP(TOKENS),
	  NULL, "tokens", API_PAGED },
	{ "DELETE", "/v1/tokens/{id}", "removeToken", "Revoke a token or a link", OP(REMOVE_TOKEN) },
	{ "POST", SANDBOX "/passes", "getPasses", "Give the caller's passes for a sandbox", OP(PASS),
	  "exposure", "tokens", API_PAGED },
	{ "POST", "/v1/redeem", "redeemTicket", "Exchange a ticket for its token", OP(REDEEM),
	  NULL, "token" },
	{ "GET", "/v1/whoami", "whoami", "Show the caller's token", OP(WHOAMI), NULL, "token" },

	{ "GET", "/v1/approvals", "listApprovals", "List the calls that wait for approval",
	  OP(APPROVALS), NULL, "approvals", API_PAGED },
	{ "POST", "/v1/approvals/{id}/allow", "allowCall", "Let a call go on", OP(DECIDE),
	  "reason", "approval", .fixed = { "allow", "true" } },
	{ "POST", "/v1/approvals/{id}/deny", "denyCall", "Refuse a call", OP(DECIDE),
	  "reason", "approval" },

	{ "GET", "/v1/audit", "listAudit", "Read the audit trail, or follow it", OP(AUDIT),
	  "sandbox operation outcome failed since until last after follow newest_first", "records",
	  API_PAGED | API_EVENTS, .serve = api_serve_audit },
	{ "GET", "/v1/usage", "listUsage", "List what tenants and sandboxes have used", OP(USAGE),
	  "sandbox history only live totals", "usage", API_PAGED, .serve = api_serve_usage },

	{ "GET", "/v1/host", "getHost", "Show the host's capacity, to root", OP(HOST), NULL, "host" },
	{ "GET", "/v1/tenants", "listTenants", "List what tenants hold, and their quotas",
	  OP(TENANTS), NULL, "tenants", API_PAGED },
	{ "GET", "/v1/policy", "getPolicy", "Show the specs, environments and grants in force",
	  OP(POLICY), NULL, "policy" },
};
/* clang-format on */

const size_t api_route_count = ARRAY_LEN(api_routes);
