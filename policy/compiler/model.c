#include "policy/compiler/model.h"

#include "policy/compiler/environments.h"
#include "policy/compiler/host.h"
#include "policy/compiler/network.h"
#include "policy/compiler/specs.h"
#include "policy/compiler/templates.h"
#include "policy/compiler/uplink.h"
#include "policy/compiler/values.h"
#include "policy/compiler/view.h"

#define MAX_RESOLVERS 8
#define MAX_NAT64 16
#define MAX_FETCH_RANGES 256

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
	{ "users", &host_user, .field = "uids", .about = "Who belongs to it." },
	{ "groups", &host_group, .field = "gids", .about = "Whose members belong to it." },
	{ "specs", &values_reference, .section = "specs",
	  .about = "What --spec and its own templates may name." },
	{ "environments", &values_reference, .section = "environments",
	  .about = "What --environment and its own templates may name." },
	{ "templates", &values_reference, .section = "templates",
	  .about = "What it may create sandboxes from. Their parts need no grant of their own." },
	{ "host_folders", &values_reference, .section = "host_folders",
	  .about = "What its own templates may mount." },
	{ "skills", &values_reference, .section = "skills",
	  .about = "What --skill and its own templates may name." },
	{ "max_sandboxes", &values_count, NULL, 0, 1000000,
	  .about = "Sandboxes at once. No limit by default." },
	{ "max_disk", &values_size, NULL, 0, 1024 * TIB,
	  .about = "The sum of its sandboxes' 'disk'. No limit by default." },
	{ NULL },
};

static const struct type tenant = { "a map such as {users: [deploy], templates: [default]}",
				    .keys = tenant_keys, .called = "in a tenant",
				    .finish = finish_tenant, NAMED };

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

	uplink_read(reading);
	network_read(reading);
	policy->local_tenants = tenants && tenants->kind == NODE_SCALAR;
}

static json_t *view_tenants(const struct viewing *viewing, const struct key *key,
			    const void *policy)
{
	return viewing->policy->local_tenants ? json_string(key->or_word)
					      : view_field(viewing, key, policy);
}

static const struct type version = { "1",
				     parse_version,
				     NULL,
				     .write = values_write_count,
				     .pattern = "^1$",
				     .json_type = "integer" };

#define IN_UPLINK .elsewhere = &uplink__descriptor, .view = uplink_view

/* Folders and environments come before the templates whose rules look at them. */
static const struct key policy_keys[] = {
	{ "version", &version, NULL, 1, 1, .implied = "1", .required = true,
	  .about = "The policy's format." },
	{ "resolvers", &uplink_resolver, .max_count = MAX_RESOLVERS, IN_UPLINK,
	  .about = "DNS servers for sandboxes and fetches. By default the host's." },
	{ "upstream_proxy", &uplink_proxy, .field = "proxy", IN_UPLINK,
	  .about = "The proxy that connections go through: http://[USER:PASSWORD@]HOST[:PORT]." },
	{ "nat64_prefixes", &network_nat64, .field = "nat64", .max_count = MAX_NAT64, IN_UPLINK,
	  .about = "What the host's network translates to IPv4, besides 64:ff9b::/96." },
	{ "fetch_cidrs", &network_fetch_range, .max_count = MAX_FETCH_RANGES, IN_UPLINK,
	  .about = "Private addresses that imports by URL and bucket endpoints may reach." },
	{ "audit_retention", &values_duration, "90d", 1, LONGEST_MS, "audit_retention_ms",
	  .not_kept = true, .about = "How long the daemon keeps an audit record." },
	{ "audit_size", &values_size, "256MiB", 64 * KIB, 1024 * TIB, .not_kept = true,
	  .about = "How much of the audit trail the daemon keeps for each tenant." },
	{ "host_folders", &host_folder, .about = "Folders that templates may mount." },
	{ "skills", &host_folder, .about = "Folders that sandboxes may have at /skills/NAME." },
	{ "specs", &specs_entry, .about = "Limits: processor, memory, disk, time and network." },
	{ "environments", &environments_entry,
	  .about = "Root filesystems, each with its user and working directory." },
	{ "templates", &templates_entry,
	  .about =
		  "What sandboxes are created from: a spec, an environment, variables, mounts and rules." },
	{ "tenants", &tenant, .or_word = "local", .view = view_tenants, .not_kept = true,
	  .about =
		  "Who may use what. With local, each member of the group cubby is a tenant that is granted everything. Without it, only root may use Cubby." },
	{ NULL },
};

const struct type model_whole = { "a map that starts with 'version: 1'", .keys = policy_keys,
				  .called = "at the top level of the policy",
				  .finish = finish_policy };

Policy *model_read(struct source *source)
{
	struct reading reading = { source, &model_whole, tree_parse(source) };

	if (!reading.root)
		return NULL;
	reading.policy = arena_alloc(source->arena, sizeof *reading.policy);
	policy__init(reading.policy);
	schema_read(&reading, &model_whole, reading.root, &reading.policy->base);
	return source->n_problems == 0 ? reading.policy : NULL;
}

void model_upgrade(struct source *source, Policy *policy)
{
	struct reading reading = { source, &model_whole, tree_parse(source), policy };

	uplink_upgrade(&reading);
	schema_fill_unset(&reading, &model_whole, &policy->base);
	for (size_t i = 0; i < policy->n_specs; i++)
		schema_fill_unset(&reading, &specs_entry, &policy->specs[i]->base);
}

Template *model_read_template(struct source *source, char *name)
{
	Template *result = arena_alloc(source->arena, sizeof *result);
	const struct node *node = tree_parse(source);
	struct reading alone = { source, &model_whole };

	template__init(result);
	result->name = name;
	if (node)
		schema_read(&alone, &templates_entry, node, &result->base);
	return node && source->n_problems == 0 ? result : NULL;
}
