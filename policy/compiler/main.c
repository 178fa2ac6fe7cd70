/* cubby-policy, behind `cubby policy`: checks a policy, and does all its slow work once. */
#include "common/fs.h"
#include "common/paths.h"
#include "common/text.h"
#include "policy/compiler/changes.h"
#include "policy/compiler/json_schema.h"
#include "policy/compiler/model.h"
#include "policy/compiler/print.h"
#include "policy/compiler/store.h"
#include "policy/compiler/templates.h"
#include "policy/compiler/view.h"
#include "policy/rules.h"
#include "proto/frame.h"

#include <signal.h>

enum { EXIT_USAGE = 2 };
enum { DRY_RUN = 1, AS_JSON = 2, SECRETS = 4, OF_TEMPLATE = 8 };

struct call {
	struct arena *arena;
	char **args; /* Ends with NULL. */
	unsigned options;
};

/* Leaves room for what goes with it in a frame or a record of 1 MiB. */
#define OWN_TEMPLATE_MAX_SIZE (900 * KIB)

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

/* A policy's own mistakes are printed here, and leave err empty. */
static Policy *compile(struct arena *arena, const char *path, struct source *source,
		       struct error *err)
{
	Policy *policy;

	if (source_read(arena, path, source, err) < 0)
		return NULL;
	policy = model_read(source);
	source_print_problems(source, stderr);
	return policy;
}

static int check(const struct call *call, struct error *err)
{
	struct source source;

	return compile(call->arena, call->args[0], &source, err) ? 0 : -1;
}

static void name_missing_images(struct arena *arena, const Policy *policy)
{
	for (size_t i = 0; i < policy->n_environments; i++) {
		const Environment *environment = policy->environments[i];
		const char *image = environment->image;

		if (image[0] && access(arena_printf(arena, IMAGE_NAMES_DIR "/%s", image), F_OK) < 0)
			text_say(
				"the environment %s needs the image %s, which is not imported yet; "
				"run `cubby image import %s SRC`",
				environment->name, image, image);
	}
}

/* The policy is in force whether or not anybody reads this, so it cannot fail. */
static void say_changes(const struct live *live, bool dry_run)
{
	struct changes changes;

	(void)signal(SIGPIPE, SIG_IGN);
	changes = changes_print(live->arena, live->before, live->after, stdout);
	if (!changes.any)
		(void)puts("No setting has changed.");
	if (changes.to_what_is_kept && live->n_sandboxes > 0)
		(void)printf(
			"Sandboxes keep the settings that they were created with; %zu %s now.\n",
			live->n_sandboxes, live->n_sandboxes == 1 ? "exists" : "exist");
	if (dry_run)
		(void)puts("This was a dry run: nothing was applied.");
	(void)fflush(stdout);
}

/* The lock comes after the reading and goes before the printing: a pipe can hold up either. */
static int apply(const struct call *call, struct error *err)
{
	const bool dry_run = call->options & DRY_RUN;
	struct source source, applied;
	const Policy *policy = compile(call->arena, call->args[0], &source, err);
	auto_close int lock = policy ? store_lock(err) : -1;
	auto_message Policy *before = lock < 0 ? NULL : store_read(call->arena, &applied);
	struct live live = { call->arena, before, policy };

	if (lock < 0 || (dry_run ? store_rehearse(&live, &source, err)
				 : store_write(&live, &source, true, err)) < 0)
		return -1;
	(void)close(take_fd(&lock));
	say_changes(&live, dry_run);
	name_missing_images(call->arena, policy);
	return 0;
}

static int flush(struct error *err)
{
	return fflush(stdout) != 0 || ferror(stdout)
		       ? fail(err, ERR_UNAVAILABLE, "cannot write to standard output: %m")
		       : 0;
}

static Policy *read_in_force(struct arena *arena, struct error *err)
{
	struct source applied;
	Policy *policy = geteuid() == 0 ? store_read(arena, &applied) : NULL;

	if (geteuid() != 0)
		error_set(
			err, ERR_DENIED,
			"only root may see the whole policy in force; run it again with sudo, or name a FILE. `cubby template ls` lists what you may use");
	else if (!policy)
		error_set(err, ERR_UNAVAILABLE,
			  "cannot use " POLICY_PATH "; run `cubby policy apply " POLICY_SOURCE_PATH
			  "`");
	else if (store_is_edited(&applied))
		text_say(
			POLICY_SOURCE_PATH
			" has edits that are not in force; `cubby policy apply --dry-run " POLICY_SOURCE_PATH
			"` lists them");
	return policy;
}

static int show(const struct call *call, struct error *err)
{
	const char *path = call->args[0];
	auto_message Policy *in_force = path ? NULL : read_in_force(call->arena, err);
	struct source source;
	const Policy *policy = path ? compile(call->arena, path, &source, err) : in_force;
	const Proxy *proxy = policy && policy->uplink ? policy->uplink->proxy : NULL;
	struct viewing viewing = { call->arena, policy, call->options & SECRETS };
	auto_json json_t *view = policy ? view_map(&viewing, &model_whole, policy) : NULL;

	if (!view)
		return -1;
	if (proxy && proxy->authorization[0] && !viewing.secrets)
		text_say(
			"the proxy's user and password are hidden, so this cannot be applied as it is; --secrets shows them");
	(call->options & AS_JSON ? print_json : print_yaml)(view, stdout);
	return flush(err);
}

static int schema(const struct call *call, struct error *err)
{
	auto_json json_t *made =
		call->options & OF_TEMPLATE
			? json_schema_make("Cubby template", &templates_entry,
					   &template__descriptor)
			: json_schema_make("Cubby policy", &model_whole, &policy__descriptor);

	print_json(made, stdout);
	return flush(err);
}

/* It keeps the model: a user or a folder that the text names may have gone since. */
static int refresh(const struct call *call, struct error *err)
{
	auto_close int lock = store_lock(err);
	auto_message Policy *in_force = NULL;
	struct arena *arena = call->arena;
	const Policy *policy;
	struct source source;
	Policy upgraded;

	if (lock < 0)
		return -1;
	in_force = store_read(arena, &source);
	if (in_force) {
		upgraded = *in_force;
		model_upgrade(&source, &upgraded);
		policy = &upgraded;
	} else {
		text_say("cannot use " POLICY_PATH "; applying " POLICY_SOURCE_PATH);
		policy = compile(arena, POLICY_SOURCE_PATH, &source, err);
	}
	return policy ? store_write(&(struct live){ arena, in_force, policy }, &source, false, err)
		      : -1;
}

/* For `cubby template add`, which links no YAML: writes the packed Template to standard output. */
static int pack_template(const struct call *call, struct error *err)
{
	struct arena *arena = call->arena;
	char **args = call->args;
	const Template *template;
	struct source source;
	uint8_t *packed;
	size_t size;

	if (!rule_name_ok(args[0]))
		return fail(err, ERR_INVALID_ARGUMENT,
			    QUOTED " cannot be a template's name; use " NAME_RULE, args[0]);
	if (source_read(arena, args[1], &source, err) < 0)
		return -1;
	template = model_read_template(&source, args[0]);
	source_print_problems(&source, stderr);
	if (!template)
		return -1;
	size = template__get_packed_size(template);
	if (size > OWN_TEMPLATE_MAX_SIZE)
		return fail(err, ERR_INVALID_ARGUMENT,
			    "the template compiles to more than %d KiB; remove some of it",
			    (int)(OWN_TEMPLATE_MAX_SIZE / KIB));
	packed = arena_alloc(arena, size);
	if (fs_write_all(STDOUT_FILENO, packed, template__pack(template, packed)) < 0)
		return fail(err, ERR_INTERNAL, "write the template: %m");
	return 0;
}

static const struct command {
	const char *name;
	int min_args, max_args;
	const char *usage;
	unsigned options;
	bool needs_root;
	int (*run)(const struct call *call, struct error *err);
} commands[] = {
	{ "check", 1, 1, "name one FILE", 0, false, check },
	{ "apply", 1, 1, "name one FILE", DRY_RUN, true, apply },
	{ "show", 0, 1, "name one FILE, or none", AS_JSON | SECRETS, false, show },
	{ "schema", 0, 0, "this takes no FILE", OF_TEMPLATE, false, schema },
	{ "refresh", 0, 0, "this takes no FILE", 0, true, refresh },
	{ "template", 2, 2, "give a NAME and a FILE", 0, false, pack_template },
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
