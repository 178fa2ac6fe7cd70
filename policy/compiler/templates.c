#include "policy/compiler/templates.h"

#include "policy/compiler/mounts.h"
#include "policy/compiler/tools.h"
#include "policy/compiler/values.h"

static bool read_fixed_variable(struct reading *reading, const struct key *key,
				const struct node *node, union value *value)
{
	(void)reading, (void)key;
	((Variable *)value->message)->value = node->text;
	return true;
}

static bool read_relative(struct reading *reading, const struct key *key, const struct node *node,
			  union value *value)
{
	char *path = values_without_slash(reading, node);

	(void)key;
	if (!rule_relative_ok(path) || strlen(path) > TARGET_MAX_LENGTH)
		return false;
	value->text = path;
	return true;
}

static bool read_top_level(struct reading *reading, const struct key *key, const struct node *node,
			   union value *value)
{
	return !strchr(values_without_slash(reading, node), '/') &&
	       read_relative(reading, key, node, value);
}

static bool read_word(struct reading *reading, const struct key *key, const struct node *node,
		      union value *value)
{
	return values_text.read(reading, key, node, value);
}

static void check_variables(struct reading *reading, const struct node *env,
			    const Template *template)
{
	size_t total = 0;

	for (size_t i = 0; i < template->n_variables; i++) {
		const Variable *variable = template->variables[i];
		size_t size = strlen(variable->name) + strlen(variable->value) + 2;

		if (size > VARIABLE_MAX_SIZE)
			source_blame(reading->source, env->items[i]->place,
				     QUOTED " takes more than 128 KiB; pass it as a file",
				     variable->name);
		total += size;
	}
	if (total > VARIABLES_MAX_SIZE)
		source_blame(reading->source, env->key->place,
			     "these variables take more than 256 KiB together; pass some as files");
}

static void finish_template(struct reading *reading, const struct node *node, void *message)
{
	const struct node *roots = tree_get(node, "file_roots");
	Template *template = message;

	/* Once compiled, an empty list could not be told from the default. */
	if (roots && roots->kind == NODE_LIST && roots->count == 0)
		source_blame(
			reading->source, roots->place,
			"'file_roots' cannot be empty; to close the channel, add the file rule {path: \"**\", allow: []}");
	check_variables(reading, tree_get(node, "env"), template);
	mounts_finish(reading, tree_get(node, "mounts"), template);
}

static void finish_app(struct reading *reading, const struct node *node, void *message)
{
	const struct node *command = tree_get(node, "command");

	if (command && (command->kind == NODE_LIST || command->kind == NODE_EMPTY) &&
	    !rule_app_command_ok(message))
		source_blame(
			reading->source, command->place,
			"'command' must be a program and its arguments, as in [python3, app.py]: at most %d words and 64 KiB",
			APP_MAX_WORDS);
}

static const struct key variable_keys[] = {
	{ "default", &values_text, .field = "value", .required = true, .secret = true,
	  .about = "The variable's value." },
	{ "configurable", &values_boolean, "false", .about = "A caller may change it." },
	{ NULL },
};

static const struct type variable = {
	"text (\"\" for none) or {default: TEXT, configurable: true}",
	.read = read_fixed_variable,
	.keys = variable_keys,
	.called = "in a variable under 'env'",
	.name_ok = rule_variable_ok,
	.name_rule = "letters, digits, '.', '_' and '-', not starting with a digit",
	.name_pattern = "^[A-Za-z_.-][A-Za-z0-9_.-]*$",
};

static const struct type relative = {
	"a relative path such as input/raw, of up to 1024 bytes, with no '.' or '..'",
	.read = read_relative,
};
static const struct type top_level = { "the name of a top-level folder, such as input",
				       .read = read_top_level };

static const char *const file_roots[] = { "workspace", "tmp" };
static const struct type file_root = { "workspace or tmp", ONE_OF(file_roots) };

static const char *const operations[] = { "read", "write", "append", "remove" };
static const struct type operation = { "among read, write, append and remove", ONE_OF(operations) };

static const struct key file_rule_keys[] = {
	{ "path", &values_pattern, .required = true, .about = "The files that the rule is for." },
	{ "allow", &operation, .required = true, .switches = true,
	  .about = "What the file channel may do with them. 'write' allows appending too." },
	{ "max_size", &values_size, NULL, 1, 1024 * TIB,
	  .about = "The largest that a written file may become." },
	{ NULL },
};

static const struct type file_rule = { "a map such as {path: \"logs/**\", allow: [read]}",
				       .keys = file_rule_keys,
				       .called = "in an entry of 'file_rules'" };

static const char *const concurrencies[] = { "exclusive", "parallel" };
static const struct type concurrency = { "exclusive or parallel", ONE_OF(concurrencies) };

static const struct type word = { "text, in a list such as [python3, app.py]", .read = read_word };

static const struct key app_keys[] = {
	{ "port", &values_count, NULL, 1, UINT16_MAX, .required = true,
	  .about = "Where it listens, inside the sandbox." },
	{ "command", &word, .required = true, .secret = true,
	  .about = "The program that serves it, and its arguments." },
	{ NULL },
};

static const struct type app = { "a map such as {port: 8080, command: [python3, app.py]}",
				 .keys = app_keys, .called = "under a template's 'app'",
				 .finish = finish_app };

static const struct key template_keys[] = {
	{ "description", &values_text, .implied = "",
	  .about = "For people who choose a template." },
	{ "spec", &values_reference, .section = "specs", .required = true,
	  .about = "Its limits, from 'specs'." },
	{ "environment", &values_reference, .section = "environments", .required = true,
	  .about = "Its root filesystem and user, from 'environments'." },
	{ "env", &variable, .field = "variables", .about = "Variables for every command." },
	{ "layout", &relative, .max_count = MAX_LAYOUT, .distinct = true,
	  .about = "Folders that are made in the workspace." },
	{ "read_only", &top_level, .max_count = MAX_READ_ONLY, .distinct = true,
	  .about = "Folders of the workspace that commands cannot change." },
	{ "file_roots", &file_root, .max_count = 2, .distinct = true, .implied = "workspace",
	  .about = "What the file channel reaches." },
	{ "file_rules", &file_rule, .max_count = MAX_FILE_RULES,
	  .about =
		  "Rules for the file channel. The first that matches decides; what none matches is allowed." },
	{ "concurrency", &concurrency, "exclusive", .field = "parallel",
	  .about =
		  "With exclusive, a foreground command makes file calls and other commands fail as busy." },
	{ "mounts", &mounts_entry, .view = mounts_view, .about = "Host folders and buckets." },
	{ "skills", &values_reference, .section = "skills", .max_count = MAX_SKILLS,
	  .distinct = true,
	  .about = "From the policy's 'skills', each read-only at /skills/NAME." },
	{ "app", &app, .about = "A web interface that starts with the sandbox." },
	{ "tools", &tools_entry, .max_count = MAX_TOOL_RULES,
	  .about =
		  "Rules that allow, deny or ask about calls. The first that matches decides; what none matches is allowed." },
	{ "approval_timeout", &values_duration, NULL, 1, MAX_APPROVAL_MS, "approval_timeout_ms",
	  .implied = "5m", .about = "How long a call waits for approval before it is denied." },
	{ NULL },
};

const struct type templates_entry = { "a map such as {spec: small, environment: host}",
				      .keys = template_keys, .called = "in a template",
				      .finish = finish_template, NAMED };
