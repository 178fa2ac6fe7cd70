/* The `cubby` command line: what its commands share. */
#pragma once

#include "common/error.h"
#include "policy/rules.h"

#define EXIT_USAGE 2
#define EXIT_CUBBY_FAILED 125 /* For `run`, whose other statuses are its command's. */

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
	OPTION_TIMEOUT,
	OPTION_REPORT,
	OPTION_TENANT,
	OPTION_JSON,
	OPTION_HELP,
	OPTIONS,
};

#define TAKES(name) (1U << OPTION_##name)

struct words {
	char **list;
	size_t count;
};

struct arguments {
	struct words options[OPTIONS]; /* Every value that each was given. */
	struct words operands;
};

struct cli_command {
	const char *name, *operands, *summary, *details;
	unsigned options;
	size_t min_operands, max_operands;
	bool runs_a_program; /* Then options end at the first operand, and failure is 125. */
	/* Returns the exit status, or -1 with err filled in. */
	int (*run)(const struct arguments *arguments, struct error *err);
};

/* argv[0] is the command's name. */
int arguments_parse(const struct cli_command *command, int argc, char **argv, struct arguments *ret,
		    struct error *err) must_check;
void arguments_done(struct arguments *arguments);
void arguments_help(const struct cli_command *command);

/* The value of an option that takes one, or `otherwise`. */
char *arguments_value(const struct arguments *arguments, enum option_id id, char *otherwise);

/* Prints "cubby: CODE: message". */
void cli_complain(const struct error *err);

int cli_run(const struct arguments *arguments, struct error *err);
int cli_export(const struct arguments *arguments, struct error *err);
int cli_destroy(const struct arguments *arguments, struct error *err);
int cli_audit(const struct arguments *arguments, struct error *err);
int cli_explain(const struct arguments *arguments, struct error *err);
int cli_doctor(const struct arguments *arguments, struct error *err);
