/* cubby-policy, behind `cubby policy`: checks a policy, and does all its slow work once. */
#include "common/fs.h"
#include "common/paths.h"
#include "common/text.h"
#include "policy/compiler/model.h"
#include "policy/compiler/store.h"
#include "policy/rules.h"
#include "proto/frame.h"

#include <signal.h>

enum { EXIT_USAGE = 2 };

/* Leaves room for what goes with it in a frame or a record of 1 MiB. */
#define OWN_TEMPLATE_MAX_SIZE (900 * KIB)

static const char help[] =
	"Usage: cubby policy check FILE\n"
	"       cubby policy apply FILE\n"
	"       cubby policy refresh\n"
	"       cubby policy explain TEMPLATE HOST[:PORT]\n"
	"\n"
	"The policy is a YAML file that says what sandboxes may use, and who may start them.\n"
	"\n"
	"  check    Report every mistake in FILE, as FILE:LINE:COLUMN: what is wrong.\n"
	"           Needs no privilege and changes nothing.\n"
	"  apply    Check FILE, put it in force for new sandboxes, and keep a copy as\n"
	"           " POLICY_SOURCE_PATH ". Needs root. Refused if it removes a spec or\n"
	"           environment that a sandbox or a tenant's template uses.\n"
	"  refresh  Compile the policy in force again with this version of Cubby, leaving\n"
	"           unapplied edits alone. Needs root. Installing does this for you.\n"
	"  explain  Say whether a sandbox of TEMPLATE may connect there, and by which rule.\n"
	"           `cubby policy explain --help` says more.\n"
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

static int check(struct arena *arena, char **args, struct error *err)
{
	struct source source;

	return compile(arena, args[0], &source, err) ? 0 : -1;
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

/* The lock comes after the reading, which a pipe can hold up. */
static int apply(struct arena *arena, char **args, struct error *err)
{
	struct source source;
	const Policy *policy = compile(arena, args[0], &source, err);
	auto_close int lock = policy ? store_lock(err) : -1;

	if (lock < 0 || store_write(policy, &source, true, err) < 0)
		return -1;
	name_missing_images(arena, policy);
	return 0;
}

/* It keeps the model: a user or a folder that the text names may have gone since. */
static int refresh(struct arena *arena, char **unused, struct error *err)
{
	auto_close int lock = store_lock(err);
	auto_message Policy *in_force = NULL;
	const Policy *policy;
	struct source source;
	Policy upgraded;

	(void)unused;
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
	return policy ? store_write(policy, &source, false, err) : -1;
}

/* For `cubby template add`, which links no YAML: writes the packed Template to standard output. */
static int pack_template(struct arena *arena, char **args, struct error *err)
{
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
	int n_args;
	const char *usage;
	bool needs_root;
	int (*run)(struct arena *arena, char **args, struct error *err);
} commands[] = {
	{ "check", 1, "name one FILE", false, check },
	{ "apply", 1, "name one FILE", true, apply },
	{ "refresh", 0, "this takes no FILE", true, refresh },
	{ "template", 2, "give a NAME and a FILE", false, pack_template },
};

static int run(const struct command *command, char **args)
{
	auto_arena struct arena arena = { 0 };
	struct error err = { 0 };

	if (command->needs_root && geteuid() != 0)
		error_set(&err, ERR_DENIED, "only root may %s a policy; run it again with sudo",
			  command->name);
	else if (command->run(&arena, args, &err) == 0)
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

int main(int argc, char **argv)
{
	reset_inherited();
	for (int i = 1; i < argc; i++) {
		if (streq(argv[i], "--help") || streq(argv[i], "-h"))
			return fputs(help, stdout) < 0 || fflush(stdout) != 0;
		if (argv[i][0] == '-' && argv[i][1] != '\0')
			return bad_usage("`cubby policy` has no options");
	}
	for (size_t i = 0; argc > 1 && i < ARRAY_LEN(commands); i++) {
		if (!streq(argv[1], commands[i].name))
			continue;
		if (argc != 2 + commands[i].n_args)
			return bad_usage(commands[i].usage);
		return run(&commands[i], argv + 2);
	}
	return bad_usage("choose check, apply, refresh or explain");
}
