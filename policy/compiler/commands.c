#include "policy/compiler/commands.h"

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

/* Leaves room for what goes with it in a frame or a record of 1 MiB. */
#define OWN_TEMPLATE_MAX_SIZE (900 * KIB)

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

int command_check(const struct call *call, struct error *err)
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
int command_apply(const struct call *call, struct error *err)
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

int command_show(const struct call *call, struct error *err)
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

int command_schema(const struct call *call, struct error *err)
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
int command_refresh(const struct call *call, struct error *err)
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
int command_template(const struct call *call, struct error *err)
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
