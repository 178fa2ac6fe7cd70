/* Options, defined once for every command that takes them. */
#include "supervisor/cli/cli.h"

#include "common/text.h"
#include "supervisor/cli/values.h"

#include <getopt.h>

#define OPERAND 1 /* What getopt_long() returns for one. */
#define FIRST_CODE 256

static const struct {
	const char *name, *value, *help;
	char letter;
	bool repeats;
	const struct value_kind *kind;
} options[OPTIONS] = {
	[OPTION_TEMPLATE] = { "template", "NAME", "the template to use (default: default)", 't' },
	[OPTION_SPEC] = { "spec", "NAME", "limits, in place of a template; needs --environment" },
	[OPTION_ENVIRONMENT] = { "environment", "NAME", "root filesystem and user; needs --spec" },
	[OPTION_VARIABLE] = { "env", "NAME[=VALUE]", "set a variable, or pass on your own", 'e',
			      true },
	[OPTION_IN] = { "in", "SRC", "first fill the workspace from a folder, tar, zip or URL" },
	[OPTION_OUT] = { "out", "DEST", "afterwards write the workspace to a folder or archive" },
	[OPTION_EXCLUDE] = { "exclude", "GLOB", "do not copy the files that match", 0, true },
	[OPTION_PATH] = { "path", "SUB", "only this part of the workspace" },
	[OPTION_MOUNT] = { "mount", "DIR:TARGET[:rw]",
			   "share a folder of yours, read-only unless :rw", 0, true },
	[OPTION_SKILL] = { "skill", "NAME", "add a skill of the policy's, at /skills/NAME", 0,
			   true },
	[OPTION_WORKSPACE] = { "workspace", "NAME[:TARGET]",
			       "a named workspace: as the workspace, or at TARGET", 0, true },
	[OPTION_FROM] = { "from", "SNAPSHOT", "start with a copy of this snapshot's files" },
	[OPTION_ENDPOINT] = { "endpoint", "URL", "the service, as in https://s3.example.com" },
	[OPTION_REGION] = { "region", "NAME", "the service's region (default: us-east-1)" },
	[OPTION_TIMEOUT] = { "timeout", "DURATION", "kill the command after, say, 90s or 5m",
			     .kind = &value_duration },
	[OPTION_REPORT] = { "report", "FILE", "write how the command ended, as JSON" },
	[OPTION_WORKDIR] = { "workdir", "DIR", "start there; absolute, or within the workspace" },
	[OPTION_BACKGROUND] = { "background", NULL, "print the command's id, and return at once" },
	[OPTION_SIGNAL] = { "signal", "SIGNAL", "send, say, TERM to its process group instead", 's',
			    .kind = &value_signal },
	[OPTION_APPEND] = { "append", NULL, "add to the end of the file" },
	[OPTION_SYNC] = { "sync", NULL, "return only when it is on the disk" },
	[OPTION_OFFSET] = { "offset", "BYTES", "start here", .kind = &value_size },
	[OPTION_LENGTH] = { "length", "BYTES", "read at most this much", .kind = &value_size },
	[OPTION_DEPTH] = { "depth", "N", "list this many levels (default: 1)",
			   .kind = &value_count },
	[OPTION_RECURSIVE] = { "recursive", NULL, "take in all that is below a folder", 'r' },
	[OPTION_ALLOW] = { "allow", "NAME[:PORT]", "allow this name, or *.NAME", 0, true },
	[OPTION_DENY] = { "deny", "NAME[:PORT]", "deny this name, or *.NAME", 0, true },
	[OPTION_ALLOW_CIDR] = { "allow-cidr", "RANGE", "allow these addresses, as in 10.20.0.0/16",
				0, true },
	[OPTION_DENY_CIDR] = { "deny-cidr", "RANGE", "deny these addresses", 0, true },
	[OPTION_EXCEPT_CIDR] = { "except-cidr", "RANGE", "take these out of --deny-cidr", 0, true },
	[OPTION_HOST_PORT] = { "host-port", "PORT", "allow this port of the host's loopback", 0,
			       true },
	[OPTION_NONE] = { "none", NULL, "allow nothing" },
	[OPTION_RESET] = { "reset", NULL, "go back to the spec's rules" },
	[OPTION_OPERATION] = { "operation", "NAME", "only this operation, such as exec or put" },
	[OPTION_OUTCOME] = { "outcome", "NAME", "only this outcome, such as ok or denied" },
	[OPTION_SINCE] = { "since", "TIME", "from this time on", .kind = &value_time },
	[OPTION_UNTIL] = { "until", "TIME", "up to this time", .kind = &value_time },
	[OPTION_LAST] = { "last", "N", "only the newest N", .kind = &value_count },
	[OPTION_FOLLOW] = { "follow", NULL, "go on showing what is new", 'f' },
	[OPTION_REASON] = { "reason", "TEXT", "tell the asker why" },
	[OPTION_ROLE] = { "role", "ROLE", "agent, approver, admin or monitor" },
	[OPTION_SANDBOX] = { "sandbox", "SANDBOX", "only this sandbox, and no other" },
	[OPTION_EXPIRES] = { "expires", "DURATION", "end it after, say, 12h",
			     .kind = &value_duration },
	[OPTION_NOTE] = { "note", "TEXT", "what it is for, to show in lists" },
	[OPTION_NAME] = { "name", "NAME[:TAG]", "name it; an earlier one loses that name" },
	[OPTION_LABEL] = { "label", "KEY=VALUE", "a note of your own, which inspect shows", 0,
			   true },
	[OPTION_INTERVAL] = { "interval", "DURATION", "measure this often (default: 2s)",
			      .kind = &value_duration },
	[OPTION_SORT] = { "sort", "COLUMN", "cpu (the default), memory, disk or network" },
	[OPTION_ONCE] = { "once", NULL, "print one measurement, and exit" },
	[OPTION_HTTP] = { "http", "ADDRESS:PORT", "if HTTP is off, serve it there (root only)" },
	[OPTION_OFF] = { "off", NULL, "turn HTTP off again (root only)" },
	[OPTION_SHARED] = { "shared", "NAME", "make, or find, the shared instance of this name" },
	[OPTION_AGENT] = { "agent", "KEY", "the agent that this is for, by any name you choose" },
	[OPTION_TENANT] = { "tenant", "NAME", "act for this tenant" },
	[OPTION_JSON] = { "json", NULL, "print JSON" },
	[OPTION_HELP] = { "help", NULL, "show this help", 'h' },
};

static bool takes(const struct cli_command *command, int id)
{
	return id == OPTION_HELP || (command->options & (UINT64_C(1) << id));
}

static int append(struct words *words, char *word, int capacity, struct error *err)
{
	if (!words->list)
		words->list = calloc((size_t)capacity, sizeof *words->list);
	if (!words->list)
		return fail(err, ERR_UNAVAILABLE, "out of memory");
	words->list[words->count++] = word;
	return 0;
}

static void list_options(const struct cli_command *command, struct option *longs, char *letters)
{
	letters = stpcpy(letters, "-:");
	for (int id = 0; id < OPTIONS; id++) {
		if (!takes(command, id))
			continue;
		*longs++ = (struct option){ options[id].name, options[id].value != NULL, NULL,
					    FIRST_CODE + id };
		if (options[id].letter)
			*letters++ = options[id].letter;
		if (options[id].letter && options[id].value)
			*letters++ = ':';
	}
}

static int find_option(int code)
{
	for (int id = 0; id < OPTIONS; id++)
		if (code == FIRST_CODE + id || code == options[id].letter)
			return id;
	return -1;
}

static int take_option(struct arguments *ret, int code, int argc, char **argv, struct error *err)
{
	int id = find_option(code);

	if (code == ':')
		return misuse(err, "%s needs a value", argv[optind - 1]);
	if (id < 0 && optopt > 0 && optopt < FIRST_CODE)
		return misuse(err, "there is no option -%c", optopt);
	if (id < 0)
		return misuse(err, "there is no option %s", argv[optind - 1]);
	if (options[id].value && !*optarg)
		return misuse(err, "--%s is empty", options[id].name);
	if (ret->options[id].count > 0 && options[id].value && !options[id].repeats)
		return misuse(err, "give --%s once", options[id].name);
	if (options[id].kind && !options[id].kind->parse(optarg, &ret->numbers[id]))
		return misuse(err, "--%s %s: write %s", options[id].name, optarg,
			      options[id].kind->advice);
	return append(&ret->options[id], optarg, argc, err);
}

int arguments_parse(const struct cli_command *command, int argc, char **argv, struct arguments *ret,
		    struct error *err)
{
	struct option longs[OPTIONS + 1] = { 0 };
	char letters[2 * OPTIONS + 3] = "";
	struct words *operands = &ret->operands;
	int code, result = 0;

	list_options(command, longs, letters);
	while (result == 0 &&
	       !(command->runs_a_program && operands->count == command->min_operands) &&
	       (code = getopt_long(argc, argv, letters, longs, NULL)) != -1)
		result = code == OPERAND ? append(operands, optarg, argc, err)
					 : take_option(ret, code, argc, argv, err);
	while (result == 0 && optind < argc)
		result = append(operands, argv[optind++], argc, err);
	if (result == 0 && !arguments_has(ret, OPTION_HELP) &&
	    (operands->count < command->min_operands || operands->count > command->max_operands))
		return misuse(err, "usage: cubby %s [OPTIONS] %s", command->name,
			      command->operands);
	return result;
}

void arguments_done(struct arguments *arguments)
{
	for (int id = 0; id < OPTIONS; id++)
		free(arguments->options[id].list);
	free(arguments->operands.list);
}

bool arguments_has(const struct arguments *arguments, enum option_id id)
{
	return arguments->options[id].count > 0;
}

char *arguments_value(const struct arguments *arguments, enum option_id id, char *otherwise)
{
	return arguments_has(arguments, id) ? arguments->options[id].list[0] : otherwise;
}

void arguments_help(const struct cli_command *command)
{
	printf("Usage: cubby %s [OPTIONS] %s\n\n%s.\n%s\nOptions:\n", command->name,
	       command->operands, command->summary, command->details ? command->details : "");
	for (int id = 0; id < OPTIONS; id++) {
		char letter[] = { '-', options[id].letter, ',', '\0' }, form[64];

		if (!takes(command, id))
			continue;
		(void)snprintf(form, sizeof form, "--%s %s", options[id].name,
			       options[id].value ? options[id].value : "");
		printf("  %3s %-25s %s\n", options[id].letter ? letter : "", form,
		       options[id].help);
	}
}

void cli_complain(const struct error *err)
{
	text_say("%s: %s", error_name(err->code), err->message);
}

int cli_flush(struct error *err)
{
	if (fflush(stdout) == EOF || ferror(stdout))
		return fail(err, ERR_UNAVAILABLE, "cannot write to standard output: %m");
	return 0;
}
