#include "policy/compiler/mounts.h"

#include "policy/compiler/values.h"
#include "policy/compiler/view.h"

#include <sys/stat.h>

static bool is_bucket(const struct node *entry)
{
	return !tree_get(entry, "folder") &&
	       (tree_get(entry, "bucket") || tree_get(entry, "credential") ||
		tree_get(entry, "prefix"));
}

/* Buckets */

/* Returns true, as a reader does that has blamed. */
static bool take_unless(struct reading *reading, const struct node *node, char *text,
			const char *fault, union value *value)
{
	if (fault)
		source_blame(reading->source, node->place, "the %s " QUOTED " %s", node->key->text,
			     source_without_secret(reading->source, node->text), fault);
	else
		value->text = text;
	return true;
}

static bool read_bucket_name(struct reading *reading, const struct key *key,
			     const struct node *node, union value *value)
{
	(void)key;
	return take_unless(reading, node, node->text, rule_bucket_name_fault(node->text), value);
}

static bool read_prefix(struct reading *reading, const struct key *key, const struct node *node,
			union value *value)
{
	const char *bare = node->text + (node->text[0] == '/');
	char *prefix = arena_printf(reading->source->arena, "%s%s", bare,
				    bare[0] && bare[strlen(bare) - 1] != '/' ? "/" : "");

	(void)key;
	return take_unless(reading, node, prefix, rule_bucket_prefix_fault(prefix), value);
}

/* What is no name may be the keys themselves, so it is not quoted. */
static bool read_credential(struct reading *reading, const struct key *key, const struct node *node,
			    union value *value)
{
	if (!values_name.read(reading, key, node, value))
		source_blame(reading->source, node->place, "'credential' must be %s",
			     key->type->wanted);
	return true;
}

static const struct type credential = {
	"the name that a tenant gives its keys in `cubby credential add NAME`",
	.read = read_credential,
	.pattern = NAME_PATTERN,
};
static const struct type bucket_name = { "a bucket's name, such as reports",
					 .read = read_bucket_name };
static const struct type prefix = { "folders such as reports/2026/ (\"\" for the whole bucket)",
				    .read = read_prefix };

static Bucket *read_bucket(struct reading *reading, const struct node *entry, const Mount *mount)
{
	Bucket *bucket = arena_alloc(reading->source->arena, sizeof *bucket);

	bucket__init(bucket);
	for (const struct key *key = mounts_entry.keys; key->name; key++)
		if (key->elsewhere)
			schema_read_key(reading, key, entry, &bucket->base);
	bucket->target = mount->target;
	bucket->writable = mount->writable;
	return bucket;
}

/* Folders */

static void check_owner(struct reading *reading, const struct node *entry, const Mount *mount)
{
	ssize_t index = tree_index(tree_get(reading->root, "host_folders"), mount->folder);
	struct stat status;

	if (mount->writable && index >= 0 &&
	    stat(reading->policy->host_folders[index]->path, &status) == 0 && status.st_uid == 0)
		source_blame(
			reading->source, tree_place(entry, "writable"),
			"the folder " QUOTED
			" belongs to root, and sandboxes write as a folder's owner; give it to another user or mount it read-only",
			mount->folder);
}

static void finish_entry(struct reading *reading, const struct node *entry, void *message)
{
	if (is_bucket(entry))
		return;
	if (!tree_get(entry, "folder"))
		source_blame(reading->source, entry->place,
			     "'folder' is missing; add it, or 'credential' and 'bucket'");
	for (const struct key *key = mounts_entry.keys; key->name; key++)
		if (key->elsewhere && tree_get(entry, key->name))
			source_blame(
				reading->source, tree_place(entry, key->name),
				"'%s' is for a bucket, and this mounts a 'folder'; keep one kind",
				key->name);
	check_owner(reading, entry, message);
}

static const struct key entry_keys[] = {
	{ "folder", &values_reference, .section = "host_folders",
	  .about = "What is mounted, from 'host_folders'." },
	{ "credential", &credential, .elsewhere = &bucket__descriptor, .required = true,
	  .about = "For a bucket: the keys to it." },
	{ "bucket", &bucket_name, .field = "name", .elsewhere = &bucket__descriptor,
	  .required = true,
	  .about = "The S3-compatible bucket that is mounted, in place of a folder." },
	{ "prefix", &prefix, .implied = "", .elsewhere = &bucket__descriptor,
	  .about = "For a bucket: the part that is mounted." },
	{ "target", &values_place, .required = true, .about = "Where it appears in the sandbox." },
	{ "writable", &values_boolean, "false", .about = "Commands may change what is in it." },
	{ NULL },
};

const struct type mounts_entry = {
	"a map such as {folder: models, target: /models} or {credential: store, bucket: reports, target: /data}",
	.keys = entry_keys,
	.called = "in an entry of 'mounts'",
	.finish = finish_entry,
};

/* The list */

static void check_target(struct reading *reading, const struct node *list, const Template *template,
			 size_t i)
{
	static const Environment unknown = { .home = "", .workdir = "" };
	ssize_t index = tree_index(tree_get(reading->root, "environments"), template->environment);
	struct place at = tree_place(list->items[i], "target");
	Mount *mount = template->mounts[i];
	const char *fault =
		(is_bucket(list->items[i]) ? rule_bucket_target_fault : rule_target_fault)(
			mount->target, index < 0 ? &unknown : reading->policy->environments[index]);

	if (fault) {
		source_blame(reading->source, at, "the target " QUOTED " %s", mount->target, fault);
		mount->target = "";
	}
	for (size_t j = 0; j < i && !fault; j++) {
		const char *other = template->mounts[j]->target;

		if (other[0] != '\0' && rule_paths_overlap(mount->target, other))
			source_blame(reading->source, at,
				     "the target " QUOTED " overlaps " QUOTED
				     " on line %u; give each mount a folder of its own",
				     mount->target, other, list->items[j]->place.line);
	}
}

void mounts_finish(struct reading *reading, const struct node *list, Template *template)
{
	const size_t count = template->n_mounts;

	for (size_t i = 0; i < count && i < MAX_MOUNTS + MAX_BUCKETS; i++)
		if (template->mounts[i]->target[0] != '\0')
			check_target(reading, list, template, i);
	template->n_mounts = 0;
	for (size_t i = 0; i < count; i++) {
		const struct node *entry = list->items[i];
		const bool bucket = is_bucket(entry);
		const size_t most = bucket ? MAX_BUCKETS : MAX_MOUNTS;

		if ((bucket ? template->n_buckets : template->n_mounts) == most)
			source_blame(reading->source, entry->place,
				     "'mounts' has too many %s; keep at most %zu",
				     bucket ? "buckets" : "folders", most);
		if (bucket)
			arena_push(reading->source->arena, template->buckets, template->n_buckets,
				   read_bucket(reading, entry, template->mounts[i]));
		else
			template->mounts[template->n_mounts++] = template->mounts[i];
	}
}

json_t *mounts_view(const struct viewing *viewing, const struct key *key, const void *message)
{
	const Template *template = message;
	json_t *list = view_field(viewing, key, template);

	for (size_t i = 0; i < template->n_buckets; i++)
		(void)json_array_append_new(list,
					    view_map(viewing, key->type, template->buckets[i]));
	return list;
}
