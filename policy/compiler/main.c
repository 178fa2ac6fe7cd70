/* cubby-policy, behind `cubby policy`: checks a policy, and does all its slow work once. */
#include "common/fs.h"
#include "common/paths.h"
#include "common/text.h"
#include "policy/compiler/commands.h"

#include <jansson.h>
#include <signal.h>

enum { EXIT_USAGE = 2 };

static const char help[] =
	"Usage: cubby policy check FILE\n"
	"       cubby policy apply [--dry-run] FILE\n"
	"       cubby policy show [--json] [--secrets] [FILE]\n"
	"       cubby policy schema [--template]\n"
	"       cubby policy refresh\n"
	"       cubby policy explain TEMPLATE HOST[:PORT]\n"
	"\n"
	"The policy is a YAML file that says what sandboxes may use, and who may start them.\n"
	"\n"
	"  check    Report every mistake in FILE, as FILE:LINE:COLUMN: what is wrong.\n"
	"           Needs no privilege and changes nothing.\n"
	"  apply    Check FILE, put it in force for new sandboxes, say what changed, and\n"
	"           keep a copy as " POLICY_SOURCE_PATH ". Needs root. Refused if it\n"
	"           removes a spec or environment that a sandbox or a tenant's template uses.\n"
	"  show     Print FILE as a policy with every default filled in. Without FILE,\n"
	"           print the policy in force, which needs root.\n"
	"  schema   Print the policy's JSON Schema, for editors.\n"
	"  refresh  Compile the policy in force again with this version of Cubby, leaving\n"
	"           unapplied edits alone. Needs root. Installing does this for you.\n"
	"  explain  Say whether a sandbox of TEMPLATE may connect there, and by which rule.\n"
	"           `cubby policy explain --help` says more.\n"
	"\n"
	"Options:\n"
	"  --dry-run   With apply: say what would change, and change nothing.\n"
	"  --json      With show: print JSON in place of YAML.\n"
	"  --secrets   With show: print the proxy's user and password too.\n"
	"  --template  With schema: that of a file for `cubby template add`.\n"
	"\n"
	"FILE may be - for standard input. The smallest useful policy:\n"
	"\n"
	"  version: 1\n"
	"  specs: {small: {cpu: 1, memory: 1GiB, disk: 2GiB}}\n"
	"  environments: {host: {image: host}}\n"
	"  templates: {default: {spec: small, environment: host}}\n"
	"  tenants: local\n"
	"\n"
	"Exit status: 0 on success, 1 on failure, 2 on bad usage.\n";

static const struct command {
	const char *name;
	int min_args, max_args;
	const char *usage;
	unsigned options;
	bool needs_root;
	int (*run)(const struct call *call, struct error *err);
} commands[] = {
	{ "check", 1, 1, "name one FILE", 0, false, command_check },
	{ "apply", 1, 1, "name one FILE", DRY_RUN, true, command_apply },
	{ "show", 0, 1, "name one FILE, or none", AS_JSON | SECRETS, false, command_show },
	{ "schema", 0, 0, "this takes no FILE", OF_TEMPLATE, false, command_schema },
	{ "refresh", 0, 0, "this takes no FILE", 0, true, command_refresh },
	{ "template", 2, 2, "give a NAME and a FILE", 0, false, command_template },
};

/* In the order of their bits. */
static const char *const option_names[] = { "--dry-run", "--json", "--secrets", "--template" };

static int run(const struct command *command, char **args, unsigned options)
{
	auto_arena struct arena arena = { 0 };
	struct error err = { 0 };

	if (command->needs_root && geteuid() != 0)
		error_set(&err, ERR_DENIED, "only root may %s a policy; run it again with sudo",
			  command->name);
	else if (command->run(&(struct call){ &arena, args, options }, &err) == 0)
		return EXIT_SUCCESS;
	if (err.message[0] != '\0')
		text_say("%s: %s", error_name(err.code), err.message);
	return EXIT_FAILURE;
}

static int bad_usage(const char *what)
{
	text_say("%s: %s; see `cubby policy --help`", error_name(ERR_INVALID_ARGUMENT), what);
	return EXIT_USAGE;
}

/* Whatever started this may have closed a standard stream, or told it to ignore its children. */
static void reset_inherited(void)
{
	if (fs_fill_standard_streams() < 0)
		exit(EXIT_FAILURE);
	(void)signal(SIGCHLD, SIG_DFL);
	(void)signal(SIGXFSZ, SIG_IGN);
	(void)setvbuf(stderr, NULL, _IOLBF, 0);
}

/* As in the arena, so that no value is ever left out for want of memory. */
static void *allocate(size_t size)
{
	void *memory = malloc(size);

	if (!memory)
		arena_exhausted();
	return memory;
}

/* An unknown option has a bit that no command takes. */
static unsigned option_bit(const char *word)
{
	size_t i = 0;

	while (i < ARRAY_LEN(option_names) && !streq(word, option_names[i]))
		i++;
	return 1U << i;
}

int main(int argc, char **argv)
{
	unsigned options = 0;
	int count = 0;

	reset_inherited();
	json_set_alloc_funcs(allocate, free);
	for (int i = 1; i < argc; i++) {
		if (streq(argv[i], "--help") || streq(argv[i], "-h"))
			return fputs(help, stdout) < 0 || fflush(stdout) != 0;
		if (argv[i][0] == '-' && argv[i][1] != '\0')
			options |= option_bit(argv[i]);
		else
			argv[count++] = argv[i];
	}
	argv[count] = NULL;
	for (size_t i = 0; count > 0 && i < ARRAY_LEN(commands); i++) {
		const struct command *command = &commands[i];

		if (!streq(argv[0], command->name))
			continue;
		if (options & ~command->options)
			return bad_usage("this command has no such option");
		if (count - 1 < command->min_args || count - 1 > command->max_args)
			return bad_usage(command->usage);
		return run(command, argv + 1, options);
	}
	return bad_usage("choose check, apply, show, schema, refresh or explain");
}
