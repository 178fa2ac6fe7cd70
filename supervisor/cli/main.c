/* cubby: the command line. It has no privilege; the launcher checks all that it asks for. */
#include "common/fs.h"
#include "supervisor/cli/cli.h"

#include "common/paths.h"
#include "common/text.h"

#include <fcntl.h>
#include <signal.h>

/* Programs of their own, so that no other command pays for loading their libraries. */
static const struct {
	const char *name, *path, *summary;
} programs[] = {
	{ "backup", LIBEXEC_DIR "/cubby-backup", "Save the policy and all state to a file" },
	{ "image", IMAGE_PATH, "Import, list or remove root filesystems" },
	{ "mcp", LIBEXEC_DIR "/cubby-mcp", "Serve sandboxes to a model, by MCP" },
	{ "policy", COMPILER_PATH, "Check or apply the admin's policy" },
	{ "restore", LIBEXEC_DIR "/cubby-restore", "Put back what a backup saved" },
};

/* Whether a command's name starts with this word. */
static bool belongs_to(const struct cli_command *command, const char *word)
{
	size_t length = strcspn(command->name, " ");

	return strlen(word) == length && strncmp(command->name, word, length) == 0;
}

/* All of them, or only those that start with the word `group`. */
static void list_commands(FILE *out, const char *group)
{
	(void)fputs("Usage: cubby COMMAND [OPTIONS]\n\nCommands:\n", out);
	for (const struct cli_command *command = cli_commands; command->name; command++)
		if (!group || belongs_to(command, group))
			(void)fprintf(out, "  %-17s %s\n", command->name, command->summary);
	for (size_t i = 0; !group && i < ARRAY_LEN(programs); i++)
		(void)fprintf(out, "  %-17s %s\n", programs[i].name, programs[i].summary);
	if (!group)
		(void)fputs("\nTo begin, try `cubby run -- id`; if that fails, `cubby doctor`.",
			    out);
	(void)fputs("\n`cubby COMMAND --help` and `man cubby` say more. "
		    "`cubby --version` gives the version.\n",
		    out);
}

static int dispatch(const struct cli_command *command, int argc, char **argv)
{
	__attribute__((cleanup(arguments_done))) struct arguments arguments = { 0 };
	struct error err;
	int status = arguments_parse(command, argc, argv, &arguments, &err);

	if (status == 0 && arguments_has(&arguments, OPTION_HELP))
		arguments_help(command);
	else if (status == 0)
		status = command->run(&arguments, &err);
	if (status >= 0 && cli_flush(&err) < 0)
		status = -1;
	if (status >= 0)
		return status;
	if (status == CLI_MISUSE)
		error_set(&err, err.code, "%s; see `cubby %s --help`", err.message, command->name);
	cli_complain(&err);
	if (command->exits_as_program)
		return EXIT_CUBBY_FAILED;
	return status == CLI_MISUSE ? EXIT_USAGE : EXIT_FAILURE;
}

/* No command has that name. `word` is the one that is wrong, or "" if one is missing. */
static int offer_help(const char *group, const char *word)
{
	if (streq(word, "--help") || streq(word, "-h") || streq(word, "help")) {
		list_commands(stdout, group);
		return EXIT_SUCCESS;
	}
	if (*word)
		text_say("invalid_argument: there is no command \"%s%s%s\"", group ? group : "",
			 group ? " " : "", word);
	list_commands(stderr, group);
	return EXIT_USAGE;
}

static int hand_over(const char *path, char **argv)
{
	argv[0] = strrchr(path, '/') + 1;
	(void)execv(path, argv);
	text_say("unavailable: cannot run %s: %m; install Cubby again", path);
	return EXIT_FAILURE;
}

int main(int argc, char **argv)
{
	const char *first = argc > 1 ? argv[1] : "", *second = argc > 2 ? argv[2] : "";
	bool is_group = false;

	if (fs_fill_standard_streams() < 0)
		return EXIT_CUBBY_FAILED;
	(void)setvbuf(stderr, NULL, _IOLBF, 0);
	for (const struct cli_command *command = cli_commands; command->name; command++) {
		const char *space = strchr(command->name, ' ');
		int words = space ? 2 : 1;

		if (!belongs_to(command, first))
			continue;
		if (!space || streq(second, space + 1))
			return dispatch(command, argc - words, argv + words);
		is_group = true;
	}
	for (size_t i = 0; i < ARRAY_LEN(programs); i++)
		if (streq(first, programs[i].name))
			return hand_over(programs[i].path, argv + 1);
	if (streq(first, "complete")) /* For the shells, and so not in the list. */
		return hand_over(LIBEXEC_DIR "/complete", argv + 1);
	if (streq(first, "--version"))
		return puts("cubby " CUBBY_VERSION) == EOF;
	return is_group ? offer_help(first, second) : offer_help(NULL, first);
}
