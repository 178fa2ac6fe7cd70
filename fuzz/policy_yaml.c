/* Any bytes give either printable messages, or a policy that keeps the launcher's rules. */
#include "policy/compiler/changes.h"
#include "policy/compiler/model.h"
#include "policy/compiler/nftables.h"
#include "policy/compiler/print.h"
#include "policy/compiler/view.h"
#include "policy/grants.h"
#include "policy/verdict.h"
#include "proto/frame.h"

#include <assert.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Not by the rules' own functions: what reaches a URL must not be able to leave the prefix. */
static void check_buckets(const Template *template)
{
	assert(template->n_buckets <= MAX_BUCKETS);
	for (size_t i = 0; i < template->n_buckets; i++) {
		const Bucket *bucket = template->buckets[i];

		assert(rule_name_ok(bucket->credential) && bucket->target[0] == '/');
		assert(!strchr("-.", bucket->name[0]) && !strpbrk(bucket->name, "/:,%?#@ \\"));
		for (const char *part = bucket->prefix; *part; part = strchr(part, '/') + 1)
			assert(strchr(part, '/') && strspn(part, ".") < strcspn(part, "/"));
	}
}

static void check_template(const Policy *policy, const Template *template)
{
	const Environment *environment = policy_find(policy, environments, template->environment);
	Template own = *template;
	struct error err;

	own.n_mounts = 0; /* Writing to a folder takes a grant. */
	assert(grants_check_template(policy, &(struct grants){ "root" }, &own, &err) == 0);
	assert(environment && (environment->image[0] ? rule_name_ok(environment->image)
						     : !environment->writable_root));
	check_buckets(template);
	assert(rule_name_ok(template->name) && policy_find(policy, specs, template->spec));
	assert(environment && !rule_workdir_fault(environment->workdir, environment->home));
	assert(template->n_mounts <= MAX_MOUNTS && template->n_skills <= MAX_SKILLS);
	for (size_t i = 0; i < template->n_mounts; i++)
		assert(policy_find(policy, host_folders, template->mounts[i]->folder) &&
		       !rule_target_fault(template->mounts[i]->target, environment));
	for (size_t i = 0; i < template->n_skills; i++)
		assert(policy_find(policy, skills, template->skills[i]));
	for (size_t i = 0; i < template->n_variables; i++)
		assert(rule_variable_ok(template->variables[i]->name));
	for (size_t i = 0; i < template->n_layout; i++)
		assert(rule_relative_ok(template->layout[i]));
	for (size_t i = 0; i < template->n_file_rules; i++)
		assert(rule_pattern_ok(template->file_rules[i]->path));
	for (size_t i = 0; i < template->n_read_only; i++)
		assert(rule_relative_ok(template->read_only[i]) &&
		       !strchr(template->read_only[i], '/'));
}

static void check_network(struct arena *arena, const Network *network)
{
	auto_message Rules *rules = rules__unpack(NULL, network->rules.len, network->rules.data);

	assert(rules && streq(rules->spec, network->spec));
	for (size_t i = 0; i < rules->n_deny; i++) {
		const NameRule *rule = rules->deny[i];
		struct question question = {
			arena_printf(arena, "%s%s",
				     rule->kind == NAME_RULE__KIND__EXACT ? "" : "a.", rule->name),
			.port = (uint16_t)rule->port,
		};

		assert(!verdict_decide(rules, &question).allowed);
	}
	assert(nftables_compile(arena, rules).len > 0);
}

static void check_policy(struct arena *arena, const Policy *model)
{
	uint8_t *packed = arena_alloc(arena, policy__get_packed_size(model));
	auto_message Policy *policy = policy__unpack(NULL, policy__pack(model, packed), packed);

	assert(policy);
	for (size_t i = 0; i < policy->n_specs; i++) {
		const Spec *spec = policy->specs[i];

		assert(spec->cpu_millis >= 10 && spec->pids > 0 && spec->memory >= 16 * MIB);
		assert(spec->disk >= MIB && spec->disk % 4096 == 0);
		assert(!spec->in_memory || spec->disk <= spec->memory / 2);
		assert(spec->lifetime_ms > 0 && spec->lifetime_ms <= spec->max_lifetime_ms);
	}
	for (size_t i = 0; i < policy->n_templates; i++)
		check_template(policy, policy->templates[i]);
	for (size_t i = 0; i < policy->n_networks; i++)
		check_network(arena, policy->networks[i]);
}

/* What is shown of a policy compiles to one that has no change from it. */
static void check_shown(struct arena *arena, const Policy *policy)
{
	auto_json json_t *view =
		view_map(&(struct viewing){ arena, policy, .secrets = true }, &model_whole, policy);
	auto_free char *text = NULL;
	size_t size = 0;
	FILE *out = open_memstream(&text, &size);
	const Policy *again;

	print_yaml(view, out);
	(void)fflush(out);
	again = model_read(&(struct source){ arena, "shown", text, size });
	assert(again && !changes_print(arena, policy, again, out).any);
	(void)changes_print(arena, NULL, policy, out);
	(void)fclose(out);
}

static void read_as_template(struct arena *arena, const uint8_t *data, size_t size)
{
	struct source source = { arena, "template", (const char *)data, size };
	const Template *template = model_read_template(&source, "t");

	assert((template != NULL) == (source.n_problems == 0));
	assert(!template || (rule_name_ok(template->spec) && rule_name_ok(template->environment)));
	if (template)
		check_buckets(template);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	auto_arena struct arena arena = { 0 };
	struct source source = { &arena, "policy", (const char *)data, size };
	const Policy *policy = model_read(&source);
	auto_free char *messages = NULL;
	size_t length = 0;
	FILE *out = open_memstream(&messages, &length);

	source_print_problems(&source, out);
	(void)fclose(out);
	assert((length == 0) == (policy != NULL));
	for (size_t i = 0; i < length; i++)
		assert(messages[i] == '\n' || (unsigned char)messages[i] >= ' ');
	if (policy) {
		check_policy(&arena, policy);
		check_shown(&arena, policy);
	}
	read_as_template(&arena, data, size);
	return 0;
}
