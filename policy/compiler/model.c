#include "policy/compiler/model.h"

#include "policy/compiler/host.h"
#include "policy/compiler/mounts.h"
#include "policy/compiler/network.h"
#include "policy/compiler/tools.h"
#include "policy/compiler/values.h"
#include "policy/rules.h"

#include <sys/param.h>

#define TIB (1024 * GIB)
#define HOUR_MS UINT64_C(3600000)
#define LONGEST_MS (3650 * 24 * HOUR_MS)

#define USER_MAX_LENGTH 32
#define MAX_WARM 256
#define NAMED .name_ok = rule_name_ok, .name_rule = NAME_RULE

/* Specs */

static bool parse_storage(const char *text, uint64_t *ret_in_memory)
{
	*ret_in_memory = streq(text, "memory");
	return *ret_in_memory || streq(text, "disk");
}

static void finish_disk(struct reading *reading, const struct node *node, Spec *spec)
{
	char half[UNITS_TEXT];

	if (spec->disk == 0)
		spec->disk = spec->in_memory ? spec->memory / 2 : 2 * GIB;
	if (spec->in_memory && spec->memory > 0 && spec->disk > spec->memory / 2)
		source_blame(
			reading->source, tree_place(node, "disk"),
			"with 'storage: memory', 'disk' may be at most half of 'memory', %s; lower it or raise 'memory'",
			units_format_size(spec->memory / 2, half));
	if (spec->max_import == 0)
		spec->max_import = spec->disk - spec->disk % 4096;
	if (spec->max_export == 0)
		spec->max_export = spec->disk - spec->disk % 4096;
	spec->disk -= spec->disk % 4096;
}

/* A default gives way to what is written, so that raising one limit is enough. */
static void finish_lifetime(struct reading *reading, const struct node *node, Spec *spec)
{
	char most[UNITS_TEXT];

	if (spec->lifetime_ms == 0)
		spec->lifetime_ms = MIN(MAX(HOUR_MS, spec->command_timeout_ms),
					spec->max_lifetime_ms ? spec->max_lifetime_ms : UINT64_MAX);
	if (spec->max_lifetime_ms == 0)
		spec->max_lifetime_ms = MAX(24 * HOUR_MS, spec->lifetime_ms);
	if (spec->lifetime_ms > spec->max_lifetime_ms)
		source_blame(
			reading->source, tree_place(node, "lifetime"),
			"'lifetime' is longer than 'max_lifetime', %s; shorten it or raise 'max_lifetime'",
			units_format_duration(spec->max_lifetime_ms, most));
}

static void finish_spec(struct reading *reading, const struct node *node, void *message)
{
	finish_disk(reading, node, message);
	finish_lifetime(reading, node, message);
}

static const struct type storage = { "disk or memory", parse_storage };

static const struct key spec_keys[] = {
	{ "cpu", &values_cores, "1", 10, 4096000, "cpu_millis" },
	{ "memory", &values_size, "1GiB", 16 * MIB, 16 * TIB },
	{ "pids", &values_count, "512", 1, 4194304 },
	{ "disk", &values_size, NULL, MIB, 8 * TIB },
	{ "storage", &storage, "disk", .field = "in_memory" },
	{ "command_timeout", &values_duration, "10m", 1, LONGEST_MS, "command_timeout_ms" },
	{ "lifetime", &values_duration, NULL, 1, LONGEST_MS, "lifetime_ms" },
	{ "max_lifetime", &values_duration, NULL, 1, LONGEST_MS, "max_lifetime_ms" },
	{ "idle_timeout", &values_duration, "15m", 1, LONGEST_MS, "idle_timeout_ms" },
	{ "retention", &values_duration, "24h", 0, LONGEST_MS, "retention_ms" },
	{ "warm", &values_count, "0", 0, MAX_WARM },
	{ "max_transfer", &values_size, "64MiB", 1, 1024 * TIB },
	{ "max_import", &values_size, NULL, 1, 1024 * TIB },
	{ "max_export", &values_size, NULL, 1, 1024 * TIB },
	{ "audit_arguments", &values_boolean, "false" },
	{ "public_ports", &values_boolean, "false" },
	{ "network" },
	{ NULL },
};

static const struct type spec = { "a map such as {memory: 1GiB}", .keys = spec_keys,
				  .finish = finish_spec, NAMED };

/* Environments */

static bool read_image(struct reading *reading, const struct key *key, const struct node *node,
		       union value *value)
{
	return streq(node->text, "host") || values_name.read(reading, key, node, value);
}

/* A name that starts with a digit could be taken for a uid. */
static bool read_user(struct reading *reading, const struct key *key, const struct node *node,
		      union value *value)
{
	const char *name = node->text;

	return rule_name_ok(name) && strlen(name) <= USER_MAX_LENGTH &&
	       (name[0] < '0' || name[0] > '9') && values_text.read(reading, key, node, value);
}

/* A root that can be written is idmapped, which would open the host's private files. */
static void check_writable_root(struct reading *reading, const struct node *node)
{
	const struct node *image = tree_get(node, "image");

	if (!image || (image->kind == NODE_SCALAR && streq(image->text, "host")))
		source_blame(
			reading->source, tree_place(node, "writable_root"),
			"'writable_root' needs an imported image, and the host's system is read-only; name one under 'image'");
}

static void finish_environment(struct reading *reading, const struct node *node, void *message)
{
	Environment *environment = message;
	bool root = streq(environment->user, "root");
	const char *fault;

	environment->uid = root ? 0 : 1000;
	environment->home = arena_printf(reading->source->arena, "%s/%s", root ? "" : "/home",
					 environment->user);
	fault = rule_workdir_fault(environment->workdir, environment->home);
	if (fault && environment->workdir[0] != '\0') {
		source_blame(reading->source, tree_place(node, "workdir"),
			     "the workdir " QUOTED " %s", environment->workdir, fault);
		environment->workdir = "";
	}
	if (environment->writable_root)
		check_writable_root(reading, node);
}

static const struct type image = {
	"host, or the name that you give an image in `cubby image import NAME SRC`",
	.read = read_image,
};
static const struct type user = {
	"a name of up to 32 letters, digits, '.', '_' and '-', starting with a letter or '_'",
	.read = read_user,
};

static const struct key environment_keys[] = {
	{ "image", &image },
	{ "user", &user, "sandbox" },
	{ "workdir", &values_place, "/workspace" },
	{ "writable_root", &values_boolean },
	{ NULL },
};

static const struct type environment = { "a map such as {image: host}", .keys = environment_keys,
					 .finish = finish_environment, NAMED };

/* Templates */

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

static bool read_root(struct reading *reading, const struct key *key, const struct node *node,
		      union value *value)
{
	return (streq(node->text, "workspace") || streq(node->text, "tmp")) &&
	       values_text.read(reading, key, node, value);
}

static bool read_operation(struct reading *reading, const struct key *key, const struct node *node,
			   union value *value)
{
	static const char *const operations[] = { "read", "write", "append", "remove" };

	for (size_t i = 0; i < ARRAY_LEN(operations); i++)
		if (streq(node->text, operations[i]))
			return values_text.read(reading, key, node, value);
	return false;
}

static bool read_word(struct reading *reading, const struct key *key, const struct node *node,
		      union value *value)
{
	return values_text.read(reading, key, node, value);
}

static bool parse_concurrency(const char *text, uint64_t *ret_parallel)
{
	*ret_parallel = streq(text, "parallel");
	return *ret_parallel || streq(text, "exclusive");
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
	{ "default", &values_text, .field = "value", .required = true },
	{ "configurable", &values_boolean },
	{ NULL },
};

static const struct type variable = {
	"text (\"\" for none) or {default: TEXT, configurable: true}",
	.read = read_fixed_variable,
	.keys = variable_keys,
	.name_ok = rule_variable_ok,
	.name_rule = "letters, digits, '.', '_' and '-', not starting with a digit",
};

static const struct type relative = {
	"a relative path such as input/raw, of up to 1024 bytes, with no '.' or '..'",
	.read = read_relative,
};
static const struct type top_level = { "the name of a top-level folder, such as input",
				       .read = read_top_level };

static const struct type file_root = { "workspace or tmp", .read = read_root };
static const struct type operation = { "among read, write, append and remove",
				       .read = read_operation };

static const struct key file_rule_keys[] = {
	{ "path", &values_pattern, .required = true },
	{ "allow", &operation, .required = true, .switches = true },
	{ "max_size", &values_size, NULL, 1, 1024 * TIB },
	{ NULL },
};

static const struct type file_rule = { "a map such as {path: \"logs/**\", allow: [read]}",
				       .keys = file_rule_keys };
static const struct type concurrency = { "exclusive or parallel", parse_concurrency };

static const struct type word = { "text, in a list such as [python3, app.py]", .read = read_word };

static const struct key app_keys[] = {
	{ "port", &values_count, NULL, 1, UINT16_MAX, .required = true },
	{ "command", &word, .required = true },
	{ NULL },
};

static const struct type app = { "a map such as {port: 8080, command: [python3, app.py]}",
				 .keys = app_keys, .finish = finish_app };

static const struct key template_keys[] = {
	{ "description", &values_text },
	{ "spec", &values_reference, .section = "specs", .required = true },
	{ "environment", &values_reference, .section = "environments", .required = true },
	{ "env", &variable, .field = "variables" },
	{ "layout", &relative, .max_count = MAX_LAYOUT, .distinct = true },
	{ "read_only", &top_level, .max_count = MAX_READ_ONLY, .distinct = true },
	{ "file_roots", &file_root, .max_count = 2, .distinct = true },
	{ "file_rules", &file_rule, .max_count = MAX_FILE_RULES },
	{ "concurrency", &concurrency, "exclusive", .field = "parallel" },
	{ "mounts", &mounts_entry },
	{ "skills", &values_reference, .section = "skills", .max_count = MAX_SKILLS,
	  .distinct = true },
	{ "app", &app },
	{ "tools", &tools_entry, .max_count = MAX_TOOL_RULES },
	{ "approval_timeout", &values_duration, NULL, 1, MAX_APPROVAL_MS, "approval_timeout_ms" },
	{ NULL },
};

static const struct type template = { "a map such as {spec: small, environment: host}",
				      .keys = template_keys, .finish = finish_template, NAMED };

/* Tenants */

static void finish_tenant(struct reading *reading, const struct node *node, void *message)
{
	Tenant *tenant = message;

	if (streq(node->key->text, "root"))
		source_blame(reading->source, node->key->place,
			     "the tenant 'root' is the admin's own; choose another name");
	if (!tree_get(node, "max_sandboxes"))
		tenant->max_sandboxes = UINT64_MAX;
	if (!tree_get(node, "max_disk"))
		tenant->max_disk = UINT64_MAX;
}

static const struct key tenant_keys[] = {
	{ "users", &host_user, .field = "uids" },
	{ "groups", &host_group, .field = "gids" },
	{ "specs", &values_reference, .section = "specs" },
	{ "environments", &values_reference, .section = "environments" },
	{ "templates", &values_reference, .section = "templates" },
	{ "host_folders", &values_reference, .section = "host_folders" },
	{ "skills", &values_reference, .section = "skills" },
	{ "max_sandboxes", &values_count, NULL, 0, 1000000 },
	{ "max_disk", &values_size, NULL, 0, 1024 * TIB },
	{ NULL },
};

static const struct type tenant = { "a map such as {users: [deploy], templates: [default]}",
				    .keys = tenant_keys, .finish = finish_tenant, NAMED };

/* The whole */

static bool parse_version(const char *text, uint64_t *ret)
{
	*ret = 1;
	return streq(text, "1");
}

static void finish_policy(struct reading *reading, const struct node *node, void *message)
{
	const struct node *tenants = tree_get(node, "tenants");
	Policy *policy = message;

	network_read(reading);
	policy->local_tenants = tenants && tenants->kind == NODE_SCALAR;
}

static const struct type version = { "1", parse_version };

/* Folders and environments come before the templates whose rules look at them. */
static const struct key policy_keys[] = {
	{ "version", &version, .required = true },
	{ "resolvers" },
	{ "upstream_proxy" },
	{ "nat64_prefixes" },
	{ "fetch_cidrs" },
	{ "audit_retention", &values_duration, "90d", 1, LONGEST_MS, "audit_retention_ms" },
	{ "audit_size", &values_size, "256MiB", 64 * KIB, 1024 * TIB },
	{ "host_folders", &host_folder },
	{ "skills", &host_folder },
	{ "specs", &spec },
	{ "environments", &environment },
	{ "templates", &template },
	{ "tenants", &tenant, .or_word = "local" },
	{ NULL },
};

static const struct type whole = { "a map that starts with 'version: 1'", .keys = policy_keys,
				   .finish = finish_policy };

Policy *model_read(struct source *source)
{
	struct reading reading = { source, tree_parse(source) };

	if (!reading.root)
		return NULL;
	reading.policy = arena_alloc(source->arena, sizeof *reading.policy);
	policy__init(reading.policy);
	schema_read(&reading, &whole, reading.root, &reading.policy->base);
	return source->n_problems == 0 ? reading.policy : NULL;
}

void model_upgrade(struct source *source, Policy *policy)
{
	struct reading reading = { source, tree_parse(source), policy };

	network_upgrade(&reading);
	schema_fill_unset(&reading, &whole, &policy->base);
	for (size_t i = 0; i < policy->n_specs; i++)
		schema_fill_unset(&reading, &spec, &policy->specs[i]->base);
}

Template *model_read_template(struct source *source, char *name)
{
	Template *result = arena_alloc(source->arena, sizeof *result);
	const struct node *node = tree_parse(source);
	struct reading alone = { source };

	template__init(result);
	result->name = name;
	if (node)
		schema_read(&alone, &template, node, &result->base);
	return node && source->n_problems == 0 ? result : NULL;
}
