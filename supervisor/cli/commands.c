/* Every command: what it takes, and its help. */
#include "supervisor/cli/cli.h"

#define MANY SIZE_MAX

#define ON_SANDBOX (TAKES(AGENT) | TAKES(TENANT))
#define SHOWS (ON_SANDBOX | TAKES(JSON))
#define SETTINGS                                                                               \
	(TAKES(TEMPLATE) | TAKES(SPEC) | TAKES(ENVIRONMENT) | TAKES(VARIABLE) | TAKES(MOUNT) | \
	 TAKES(SKILL) | TAKES(WORKSPACE))
#define LISTS (TAKES(TENANT) | TAKES(JSON))
#define PARTS (TAKES(PATH) | TAKES(EXCLUDE))
#define EXPORTS (ON_SANDBOX | PARTS)

#define STATUS_HELP                                                                           \
	"The exit status is the command's: 128+N after signal N, 124 on a time-out, 126 or\n" \
	"127 if it could not start, and 125 if Cubby itself failed.\n"
#define DEST_HELP "DEST is a folder, unless it ends in .tar, .tar.gz, .tgz, .tar.zst or .zip.\n"
#define ID_HELP "COMMAND_ID is what `cubby exec --background` printed; `cubby ps` lists them.\n"
#define PATH_HELP "PATH is relative to the workspace, or absolute as a command would write it.\n"

const struct cli_command cli_commands[] = {
	{ "run", cli_run, "[--] COMMAND...", 1, MANY,
	  SETTINGS | TAKES(IN) | TAKES(OUT) | TAKES(EXCLUDE) | TAKES(TIMEOUT) | TAKES(REPORT) |
		  TAKES(TENANT),
	  "Run a command in a new sandbox, which ends with it",
	  "It sees none of your files or variables unless you name them, and has a network only\n"
	  "if its template does. It needs no daemon.\n" DEST_HELP STATUS_HELP
	  "\n  cubby run --in . --out result.tar.zst -- make test\n",
	  .runs_a_program = true, .exits_as_program = true },

	{ "create", cli_create, "", 0, 0,
	  SETTINGS | TAKES(IN) | TAKES(FROM) | TAKES(EXCLUDE) | TAKES(SHARED) | TAKES(LABEL) |
		  ON_SANDBOX,
	  "Make a long-lived sandbox, and print its id",
	  "With --agent it is that agent's own, and the same one each time. Other commands\n"
	  "take the id, or a shared instance's name, as SANDBOX. They all need cubbyd.\n"
	  "\n  box=$(cubby create --in .)\n  cubby exec $box -- make test\n" },
	{ "exec", cli_exec, "SANDBOX [--] COMMAND...", 2, MANY,
	  TAKES(VARIABLE) | TAKES(TIMEOUT) | TAKES(REPORT) | TAKES(WORKDIR) | TAKES(BACKGROUND) |
		  ON_SANDBOX,
	  "Run a command in a sandbox",
	  "SANDBOX is what `cubby create` printed; `cubby ls` lists them.\n" STATUS_HELP
	  "\n  cubby exec $box -- sh -c 'make | tail'\n",
	  .runs_a_program = true, .exits_as_program = true },
	{ "ps", cli_ps, "SANDBOX", 1, 1, SHOWS, "List a sandbox's commands",
	  "It shows those that are running and the last that ended, with the ids that\n"
	  "`cubby logs`, `cubby wait` and `cubby kill` take.\n" },
	{ "logs", cli_logs, "SANDBOX COMMAND_ID", 2, 2, TAKES(FOLLOW) | ON_SANDBOX,
	  "Show a background command's output", ID_HELP "The last MiB is retained.\n" },
	{ "wait", cli_wait, "SANDBOX COMMAND_ID", 2, 2, TAKES(REPORT) | ON_SANDBOX,
	  "Wait for a background command to end", ID_HELP STATUS_HELP, .exits_as_program = true },
	{ "kill", cli_kill, "SANDBOX COMMAND_ID", 2, 2, TAKES(SIGNAL) | ON_SANDBOX,
	  "Kill a command and all that it started", ID_HELP },

	{ "forward", cli_forward, "SANDBOX [LOCAL:]PORT", 2, 2, ON_SANDBOX,
	  "Reach a sandbox's port from this host's loopback",
	  "LOCAL is PORT unless it is given; 0 takes a free one. It prints the address, and runs\n"
	  "until it is stopped.\n" },

	{ "put", cli_put, "SANDBOX PATH [FILE]", 2, 3, TAKES(APPEND) | TAKES(SYNC) | SHOWS,
	  "Write a file in a sandbox, from FILE or standard input",
	  PATH_HELP "It replaces any file there, and makes the folders above it.\n"
		    "\n  cubby put $box input/data.csv ~/data.csv\n" },
	{ "get", cli_get, "SANDBOX PATH", 2, 2, TAKES(OFFSET) | TAKES(LENGTH) | ON_SANDBOX,
	  "Copy a sandbox's file to standard output", PATH_HELP },
	{ "files ls", cli_files_list, "SANDBOX [PATH...]", 1, MANY, TAKES(DEPTH) | SHOWS,
	  "List a folder, or the workspace", PATH_HELP },
	{ "files stat", cli_files_stat, "SANDBOX PATH...", 2, MANY, SHOWS, "Describe files",
	  PATH_HELP },
	{ "files mkdir", cli_files_mkdir, "SANDBOX PATH...", 2, MANY, SHOWS,
	  "Make folders, with their parents", PATH_HELP },
	{ "files mv", cli_files_move, "SANDBOX PATH NEW_PATH", 3, 3, SHOWS, "Move a file or folder",
	  PATH_HELP },
	{ "files rm", cli_files_remove, "SANDBOX PATH...", 2, MANY, TAKES(RECURSIVE) | ON_SANDBOX,
	  "Remove files or folders", PATH_HELP },
	{ "files watch", cli_files_watch, "SANDBOX [PATH]", 1, 2, TAKES(RECURSIVE) | SHOWS,
	  "Print each change in a folder, or the workspace",
	  "It says on standard error when the watch is in place, and runs until it is stopped.\n" },
	{ "export", cli_export, "SANDBOX DEST", 2, 2, EXPORTS,
	  "Write a workspace to a folder or an archive",
	  DEST_HELP
	  "SANDBOX may be the id of a snapshot, or of a workspace that `cubby run` kept.\n" },

	{ "ls", cli_list, "", 0, 0, LISTS, "List the sandboxes",
	  "Root sees every tenant's. `cubby inspect SANDBOX` says more about one.\n" },
	{ "inspect", cli_inspect, "SANDBOX", 1, 1, SHOWS, "Describe a sandbox" },
	{ "extend", cli_extend, "SANDBOX DURATION", 2, 2, SHOWS, "Put off a sandbox's expiry",
	  "DURATION, such as 30m, is added to it, up to the spec's max_lifetime.\n" },
	{ "stop", cli_stop, "SANDBOX", 1, 1, SHOWS, "End a sandbox's processes, and keep its files",
	  "The next command starts it again.\n" },
	{ "pause", cli_pause, "SANDBOX", 1, 1, SHOWS, "Freeze a sandbox's processes",
	  "They keep their memory until `cubby resume`. The sandbox's lifetime runs on.\n" },
	{ "resume", cli_resume, "SANDBOX", 1, 1, SHOWS, "Let a paused sandbox go on" },
	{ "reset", cli_reset, "SANDBOX", 1, 1, SHOWS, "Return a sandbox to its template's state",
	  "Its processes end, and its files are lost.\n" },
	{ "attach", cli_attach, "SANDBOX --agent KEY", 1, 1, SETTINGS | SHOWS,
	  "Attach an agent to a shared instance",
	  "Other options say what the agent expects. It is refused if the instance differs.\n" },
	{ "detach", cli_detach, "SANDBOX --agent KEY", 1, 1, SHOWS,
	  "Detach an agent from a shared instance" },
	{ "network", cli_network, "SANDBOX", 1, 1,
	  TAKES(ALLOW) | TAKES(DENY) | TAKES(ALLOW_CIDR) | TAKES(DENY_CIDR) | TAKES(EXCEPT_CIDR) |
		  TAKES(HOST_PORT) | TAKES(NONE) | TAKES(RESET) | SHOWS,
	  "Show a sandbox's network rules, or narrow them",
	  "New rules replace those that you gave before, and never open more than the spec does.\n"
	  "Denials alone leave the rest open. Connections that are no longer allowed are closed.\n"
	  "\n  cubby network $box --allow pypi.org --deny-cidr 10.0.0.0/8\n" },
	{ "destroy", cli_destroy, "SANDBOX", 1, 1, TAKES(OUT) | EXPORTS,
	  "Remove a sandbox, or a workspace that `cubby run` kept",
	  "Its files are lost, unless --out saves them. It then goes only once DEST is on the\n"
	  "disk.\n" DEST_HELP },

	{ "snapshot create", cli_snapshot_create, "SANDBOX", 1, 1, TAKES(NAME) | SHOWS,
	  "Copy a sandbox's files to a snapshot, and print its id",
	  "The sandbox is frozen meanwhile. `cubby create --from ID` forks the snapshot.\n"
	  "While cubbyd runs, its name serves wherever its ID does.\n" },
	{ "snapshot ls", cli_snapshot_list, "", 0, 0, LISTS, "List the snapshots" },
	{ "snapshot export", cli_snapshot_export, "ID DEST", 2, 2, PARTS | TAKES(TENANT),
	  "Write a snapshot's workspace to a folder or an archive", DEST_HELP },
	{ "snapshot rm", cli_snapshot_remove, "ID", 1, 1, TAKES(TENANT), "Remove a snapshot",
	  "Sandboxes that were made from it keep their files.\n" },
	{ "workspace ls", cli_workspace_list, "", 0, 0, LISTS, "List the named workspaces",
	  "`cubby run` and `cubby create` make one when --workspace first names it.\n" },
	{ "workspace export", cli_workspace_export, "NAME DEST", 2, 2, PARTS | TAKES(TENANT),
	  "Write a named workspace to a folder or an archive", DEST_HELP },
	{ "workspace rm", cli_workspace_remove, "NAME", 1, 1, TAKES(TENANT),
	  "Remove a named workspace, with its files" },

	{ "credential add", cli_credential_add, "NAME --endpoint URL", 1, 1,
	  TAKES(ENDPOINT) | TAKES(REGION) | TAKES(TENANT),
	  "Store the keys to an S3-compatible service",
	  "It reads KEY:SECRET from standard input, and never shows them again. Adding a name\n"
	  "again replaces its keys, in running sandboxes too. A template's `mounts` name it.\n"
	  "\n  cubby credential add store --endpoint https://s3.example.com\n" },
	{ "credential ls", cli_credential_list, "", 0, 0, LISTS, "List the credentials" },
	{ "credential rm", cli_credential_remove, "NAME", 1, 1, TAKES(TENANT),
	  "Remove a credential that nothing uses" },
	{ "template add", cli_template_add, "NAME FILE", 2, 2, TAKES(TENANT),
	  "Add a template of your own",
	  "FILE is YAML, with the keys that one template has in the policy, which\n"
	  "`man cubby-policy` lists. `-t NAME` then uses it. For example:\n"
	  "\n  spec: small\n  environment: host\n  env: {TZ: UTC}\n" },
	{ "template ls", cli_template_list, "", 0, 0, LISTS,
	  "List the templates that you may use" },
	{ "template rm", cli_template_remove, "NAME", 1, 1, TAKES(TENANT),
	  "Remove a template of your own" },
	{ "token create", cli_token_create, "", 0, 0,
	  TAKES(ROLE) | TAKES(SANDBOX) | TAKES(EXPIRES) | TAKES(NOTE) | LISTS,
	  "Make a token, and print it",
	  "It is shown only this once. HTTP takes it as a bearer token, and other commands\n"
	  "from $CUBBY_TOKEN. By default it is an agent's, and has no end.\n" },
	{ "token ls", cli_token_list, "", 0, 0, TAKES(SANDBOX) | LISTS,
	  "List the tokens and links" },
	{ "token rm", cli_token_remove, "ID", 1, 1, TAKES(TENANT), "Revoke a token or a link",
	  "ID is from `cubby token ls`, and is not the token itself.\n"
	  "Its calls end, and so do the tokens and links that were made with it.\n" },
	{ "approval ls", cli_approval_list, "", 0, 0, LISTS,
	  "Show the calls that wait for approval",
	  "A template's tool rules hold them until `cubby approval allow ID`,\n"
	  "`cubby approval deny ID` or its approval_timeout.\n" },
	{ "approval allow", cli_approval_allow, "ID", 1, 1, TAKES(REASON) | TAKES(TENANT),
	  "Let a waiting call go on", "Whoever made the call cannot allow it.\n" },
	{ "approval deny", cli_approval_deny, "ID", 1, 1, TAKES(REASON) | TAKES(TENANT),
	  "Refuse a waiting call" },
	{ "audit", cli_audit, "[SANDBOX]", 0, 1,
	  TAKES(OPERATION) | TAKES(OUTCOME) | TAKES(SINCE) | TAKES(UNTIL) | TAKES(LAST) |
		  TAKES(FOLLOW) | SHOWS,
	  "Show the audit trail",
	  "TIME is as in 2027-01-31T09:00:00Z, or how long ago, as in 15m. Without cubbyd, it\n"
	  "needs root.\n"
	  "\n  cubby audit --since 1h --outcome denied\n" },
	{ "usage", cli_usage, "[SANDBOX]", 0, 1, SHOWS,
	  "Show what sandboxes and tenants have used" },
	{ "top", cli_top, "", 0, 0, TAKES(INTERVAL) | TAKES(SORT) | TAKES(ONCE) | LISTS,
	  "Watch what the running sandboxes are using",
	  "Keys: c, m, d and n sort by CPU, memory, disk and network; r reverses; q quits.\n"
	  "With --json, or off a terminal, it prints once, unless you give --interval.\n" },
	{ "console", cli_console, "", 0, 0,
	  TAKES(ROLE) | TAKES(SANDBOX) | TAKES(EXPIRES) | TAKES(HTTP) | TAKES(OFF) | TAKES(TENANT),
	  "Print a link that signs you in to the web console",
	  "The link works once, within ten minutes. By default it signs you in as your tenant's\n"
	  "admin, for 12 hours. If cubbyd serves no HTTP, root's call turns that on, at\n"
	  "127.0.0.1:7080, until `sudo cubby console --off`.\n" },
	{ "doctor", cli_doctor, "", 0, 0, TAKES(TEMPLATE) | TAKES(TENANT),
	  "Check this host, and say how to fix what is wrong",
	  "It ends by trying a real sandbox, from the template that you name or your first.\n" },
	{ "policy explain", cli_explain, "TEMPLATE HOST[:PORT]", 2, 2, TAKES(TENANT) | TAKES(JSON),
	  "Say whether a sandbox of TEMPLATE may connect there, and by which rule",
	  "HOST may be a name, an address or a URL. Nothing is run and no name is resolved.\n"
	  "The exit status is 0 if it is allowed (with no PORT: on some port), and 1 if not.\n"
	  "\n  cubby policy explain online https://example.com/\n" },
	{ NULL },
};
