/* Options, defined once for every command that takes them. */
#include "supervisor/cli/cli.h"

#include "common/text.h"

#include <getopt.h>

#define FIRST_CODE 256

static const struct {
	const char *name, *value, *help;
	char letter;
	bool repeats;
} options[OPTIONS] = {
	[OPTION_TEMPLATE] = { "template", "NAME", "the template to use (default: default)", 't' },
	[OPTION_SPEC] = { "spec", "NAME", "limits, in place of a template; needs --environment" },
	[OPTION_ENVIRONMENT] = { "environment", "NAME", "root filesystem and user; needs --spec" },
	[OPTION_VARIABLE] = { "env", "NAME[=VALUE]", "set a variable, or pass on your own", 'e',
			      true },
	[OPTION_IN] = { "in", "SRC", "copy a folder, tar or zip into the workspace first" },
	[OPTION_OUT] = { "out", "DEST", "afterwards write the workspace to a folder or archive" },
	[OPTION_EXCLUDE] = { "exclude", "GLOB", "do not copy the files that match", 0, true },
	[OPTION_PATH] = { "path", "SUB", "only this part of the workspace" },
	[OPTION_MOUNT] = { "mount", "DIR:TARGET[:rw]",
			   "share a folder of yours, read-only unless :rw", 0, true },
	[OPTION_SKILL] = { "skill", "NAME", "add a skill of the policy's, at /skills/NAME", 0,
			   true },
	[OPTION_TIMEOUT] = { "timeout", "DURATION", "kill the command after, say, 90s or 5m" },
	[OPTION_REPORT] = { "report", "FILE", "write how the command ended, as JSON" },
	[OPTION_TENANT] = { "tenant", "NAME", "act for this tenant" },
	[OPTION_JSON] = { "json", NULL, "print JSON" },
	[OPTION_HELP] = { "help", NULL, "show this help", 'h' },
};

static bool takes(const struct cli_command *command, int id)
{
	return id == OPTION_HELP || (command->options & (1U << id));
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
	letters = stpcpy(letters, command->runs_a_program ? "+:" : ":");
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

int arguments_parse(const struct cli_command *command, int argc, char **argv, struct arguments *ret,
		    struct error *err)
{
	struct option longs[OPTIONS + 1] = { 0 };
	char letters[2 * OPTIONS + 3] = "";
	int code;

	list_options(command, longs, letters);
	while ((code = getopt_long(argc, argv, letters, longs, NULL)) != -1) {
		int id = find_option(code);

		if (code == ':')
			return fail(err, ERR_INVALID_ARGUMENT, "%s needs a value",
				    argv[optind - 1]);
		if (id < 0 && optopt > 0 && optopt < FIRST_CODE)
			return fail(err, ERR_INVALID_ARGUMENT, "there is no option -%c", optopt);
		if (id < 0)
			return fail(err, ERR_INVALID_ARGUMENT, "there is no option %s",
				    argv[optind - 1]);
		if (options[id].value && !*optarg)
			return fail(err, ERR_INVALID_ARGUMENT, "--%s is empty", options[id].name);
		if (ret->options[id].count > 0 && options[id].value && !options[id].repeats)
			return fail(err, ERR_INVALID_ARGUMENT, "give --%s once", options[id].name);
		if (append(&ret->options[id], optarg, argc, err) < 0)
			return -1;
	}
	ret->operands = (struct words){ argv + optind, (size_t)(argc - optind) };
	if (ret->options[OPTION_HELP].count == 0 && (ret->operands.count < command->min_operands ||
						     ret->operands.count > command->max_operands))
		return fail(err, ERR_INVALID_ARGUMENT, "usage: cubby %s [OPTIONS] %s",
			    command->name, command->operands);
	return 0;
}

void arguments_done(struct arguments *arguments)
{
	for (int id = 0; id < OPTIONS; id++)
		free(arguments->options[id].list);
}

char *arguments_value(const struct arguments *arguments, enum option_id id, char *otherwise)
{
	return arguments->options[id].count > 0 ? arguments->options[id].list[0] : otherwise;
}

void arguments_help(const struct cli_command *command)
{
	printf("Usage: cubby %s [OPTIONS] %s\n\n%s.\n%s\nOptions:\n", command->name,
	       command->operands, command->summary, command->details);
	for (int id = 0; id < OPTIONS; id++) {
		char letter[] = { '-', options[id].letter, ',', '\0' }, form[64];

		if (!takes(command, id))
			continue;
		(void)snprintf(form, sizeof form, "--%s %s", options[id].name,
			       options[id].value ? options[id].value : "");
		printf("  %3s %-24s %s\n", options[id].letter ? letter : "", form,
		       options[id].help);
	}
}

void cli_complain(const struct error *err)
{
	text_say("%s: %s", error_name(err->code), err->message);
}
