/* The `cubby` command line: what its commands share. */
#pragma once

#include "common/error.h"
#include "policy/rules.h"

#define EXIT_USAGE 2
#define EXIT_CUBBY_FAILED 125 /* Where the other statuses are a command's. */

/* For `return misuse(err, format, ...)`: like fail(), but the command line itself is wrong. */
#define CLI_MISUSE (-2)
#define misuse(err, ...) (error_set(err, ERR_INVALID_ARGUMENT, __VA_ARGS__), CLI_MISUSE)

/* Each is also its option's bit in cli_command.options. */
enum option_id {
	OPTION_TEMPLATE,
	OPTION_SPEC,
	OPTION_ENVIRONMENT,
	OPTION_VARIABLE,
	OPTION_IN,
	OPTION_OUT,
	OPTION_EXCLUDE,
	OPTION_PATH,
	OPTION_MOUNT,
	OPTION_SKILL,
	OPTION_WORKSPACE,
	OPTION_FROM,
	OPTION_ENDPOINT,
	OPTION_REGION,
	OPTION_TIMEOUT,
	OPTION_REPORT,
	OPTION_WORKDIR,
	OPTION_BACKGROUND,
	OPTION_SIGNAL,
	OPTION_APPEND,
	OPTION_SYNC,
	OPTION_OFFSET,
	OPTION_LENGTH,
	OPTION_DEPTH,
	OPTION_RECURSIVE,
	OPTION_ALLOW,
	OPTION_DENY,
	OPTION_ALLOW_CIDR,
	OPTION_DENY_CIDR,
	OPTION_EXCEPT_CIDR,
	OPTION_HOST_PORT,
	OPTION_NONE,
	OPTION_RESET,
	OPTION_OPERATION,
	OPTION_OUTCOME,
	OPTION_SINCE,
	OPTION_UNTIL,
	OPTION_LAST,
	OPTION_FOLLOW,
	OPTION_REASON,
	OPTION_ROLE,
	OPTION_SANDBOX,
	OPTION_EXPIRES,
	OPTION_NOTE,
	OPTION_NAME,
	OPTION_LABEL,
	OPTION_INTERVAL,
	OPTION_SORT,
	OPTION_ONCE,
	OPTION_HTTP,
	OPTION_OFF,
	OPTION_SHARED,
	OPTION_AGENT,
	OPTION_TENANT,
	OPTION_JSON,
	OPTION_HELP,
	OPTIONS,
};

#define TAKES(name) (UINT64_C(1) << OPTION_##name)

struct words {
	char **list;
	size_t count;
};

struct arguments {
	struct words options[OPTIONS]; /* Every value that each was given. */
	uint64_t numbers[OPTIONS]; /* What a value stands for, if it is a number; otherwise 0. */
	struct words operands;
};

/* Returns the exit status; or -1 or CLI_MISUSE, with err filled in. */
typedef int cli_handler(const struct arguments *arguments, struct error *err);

struct cli_command {
	const char *name; /* One word or two. */
	cli_handler *run;
	const char *operands;
	size_t min_operands, max_operands;
	uint64_t options;
	const char *summary, *details;
	bool runs_a_program; /* It is the last operand that must be given, and ends the options. */
	bool exits_as_program; /* Then Cubby's own failure is 125. */
};

/* In the order of `cubby --help`, and ended by one with no name. */
extern const struct cli_command cli_commands[];

/* argv[0] is the command's name. */
int arguments_parse(const struct cli_command *command, int argc, char **argv, struct arguments *ret,
		    struct error *err) must_check;
void arguments_done(struct arguments *arguments);
void arguments_help(const struct cli_command *command);

/* The value of an option that takes one, or `otherwise`. */
char *arguments_value(const struct arguments *arguments, enum option_id id, char *otherwise);

bool arguments_has(const struct arguments *arguments, enum option_id id);

/* Prints "cubby: CODE: message". */
void cli_complain(const struct error *err);

/* Sends on what has been printed, and fails if any of it was lost. */
int cli_flush(struct error *err) must_check;

cli_handler cli_run, cli_export, cli_destroy, cli_audit, cli_explain, cli_doctor;
cli_handler cli_snapshot_list, cli_snapshot_remove, cli_snapshot_export, cli_workspace_list,
	cli_workspace_remove, cli_workspace_export;

/* These are in calls/, and only translate to cubbyd's. */
cli_handler cli_create, cli_attach, cli_detach, cli_list, cli_inspect, cli_extend, cli_stop,
	cli_pause, cli_resume, cli_reset, cli_network, cli_usage, cli_snapshot_create;
cli_handler cli_exec, cli_wait, cli_ps, cli_logs, cli_kill;
cli_handler cli_put, cli_get, cli_files_list, cli_files_stat, cli_files_mkdir, cli_files_move,
	cli_files_remove, cli_files_watch;
cli_handler cli_forward, cli_approval_list, cli_approval_allow, cli_approval_deny;
cli_handler cli_template_add, cli_template_list, cli_template_remove;
cli_handler cli_credential_add, cli_credential_list, cli_credential_remove;
cli_handler cli_top, cli_console;
cli_handler cli_token_create, cli_token_list, cli_token_remove;
