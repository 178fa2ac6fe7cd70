/* cubby: the command line. It has no privilege; the launcher checks all that it asks for. */
#include "supervisor/cli/cli.h"

#include "common/paths.h"
#include "common/text.h"

#include <fcntl.h>
#include <signal.h>

static const struct cli_command commands[] = {
	{ "run", "[--] COMMAND...", "Run a command in a new sandbox",
	  "\nSRC and DEST may be folders. DEST is an archive if it ends in .tar, .tar.gz, .tgz,\n"
	  ".tar.zst or .zip. The exit status is the command's: 128+N after signal N, 124 on a\n"
	  "time-out, 126 or 127 if it could not start, and 125 if Cubby itself failed.\n"
	  "\n  cubby run --in . --out result.tar.zst -- make test\n",
	  TAKES(TEMPLATE) | TAKES(SPEC) | TAKES(ENVIRONMENT) | TAKES(VARIABLE) | TAKES(IN) |
		  TAKES(OUT) | TAKES(EXCLUDE) | TAKES(MOUNT) | TAKES(SKILL) | TAKES(TIMEOUT) |
		  TAKES(REPORT) | TAKES(TENANT),
	  1, SIZE_MAX, true, cli_run },
	{ "export", "ID DEST", "Collect a workspace that `cubby run` could not write out",
	  "It stays until its retention ends or you destroy it.\n",
	  TAKES(PATH) | TAKES(EXCLUDE) | TAKES(TENANT), 2, 2, false, cli_export },
	{ "destroy", "ID", "Remove a kept workspace",
	  "With --out, only once it has been exported.\n", TAKES(OUT) | TAKES(TENANT), 1, 1, false,
	  cli_destroy },
	{ "audit", "[ID]", "Show the audit trail", "It needs root. With ID, only that sandbox's.\n",
	  TAKES(TENANT) | TAKES(JSON), 0, 1, false, cli_audit },
	{ "doctor", "", "Check this host, and say how to fix what is wrong",
	  "It ends by trying a real sandbox, from the template that you name or your first.\n",
	  TAKES(TEMPLATE) | TAKES(TENANT), 0, 0, false, cli_doctor },
};

static const struct cli_command explain = {
	"policy explain",
	"TEMPLATE HOST[:PORT]",
	"Say whether a sandbox of TEMPLATE may connect there, and by which rule",
	"HOST may be a name, an address or a URL. Nothing is run and no name is resolved.\n"
	"The exit status is 0 if it is allowed (with no PORT: on some port), and 1 if not.\n"
	"\n  cubby policy explain online https://example.com/\n",
	TAKES(TENANT) | TAKES(JSON),
	2,
	2,
	false,
	cli_explain
};

static void list_commands(FILE *out)
{
	(void)fputs("Usage: cubby COMMAND [OPTIONS]\n\nCommands:\n", out);
	for (size_t i = 0; i < ARRAY_LEN(commands); i++)
		(void)fprintf(out, "  %-9s %s\n", commands[i].name, commands[i].summary);
	(void)fputs(
		"  policy    Check or apply the admin's policy, or explain a network verdict\n\n"
		"`cubby COMMAND --help` says more. `cubby --version` gives the version.\n",
		out);
}

/* Otherwise the next file to be opened would be taken for a standard stream. */
static bool fill_standard_streams(void)
{
	for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
		if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDWR) != fd)
			return false;
	return true;
}

static int dispatch(const struct cli_command *command, int argc, char **argv)
{
	__attribute__((cleanup(arguments_done))) struct arguments arguments = { 0 };
	struct error err;
	int status = 0;

	if (arguments_parse(command, argc, argv, &arguments, &err) < 0) {
		error_set(&err, err.code, "%s; see `cubby %s --help`", err.message, command->name);
		cli_complain(&err);
		return command->runs_a_program ? EXIT_CUBBY_FAILED : EXIT_USAGE;
	}
	if (arguments.options[OPTION_HELP].count > 0)
		arguments_help(command);
	else
		status = command->run(&arguments, &err);
	if (status >= 0 && fflush(stdout) == EOF)
		status = fail(&err, ERR_UNAVAILABLE, "cannot write to standard output: %m");
	if (status >= 0)
		return status;
	cli_complain(&err);
	return command->runs_a_program ? EXIT_CUBBY_FAILED : EXIT_FAILURE;
}

int main(int argc, char **argv)
{
	const char *name = argc > 1 ? argv[1] : "";

	if (!fill_standard_streams())
		return EXIT_CUBBY_FAILED;
	(void)setvbuf(stderr, NULL, _IOLBF, 0);
	for (size_t i = 0; i < ARRAY_LEN(commands); i++)
		if (streq(name, commands[i].name))
			return dispatch(&commands[i], argc - 1, argv + 1);
	if (streq(name, "policy") && argc > 2 && streq(argv[2], "explain"))
		return dispatch(&explain, argc - 2, argv + 2);
	if (streq(name, "policy")) {
		/* A program of its own, so that no other command pays for loading its libraries. */
		argv[1] = "cubby-policy";
		(void)execv(COMPILER_PATH, argv + 1);
		text_say("unavailable: cannot run %s: %m; run `sudo make install`", COMPILER_PATH);
		return EXIT_FAILURE;
	}
	if (streq(name, "--version"))
		return puts("cubby " CUBBY_VERSION) == EOF;
	if (streq(name, "--help") || streq(name, "-h") || streq(name, "help")) {
		list_commands(stdout);
		return EXIT_SUCCESS;
	}
	if (argc > 1)
		text_say("invalid_argument: there is no command \"%s\"", name);
	list_commands(stderr);
	return EXIT_USAGE;
}
