#include "policy/compiler/environments.h"

#include "policy/compiler/values.h"

#define USER_MAX_LENGTH 32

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
	.pattern = NAME_PATTERN,
};
static const struct type user = {
	"a name of up to 32 letters, digits, '.', '_' and '-', starting with a letter or '_'",
	.read = read_user,
	.pattern = "^[A-Za-z_][A-Za-z0-9_.-]{0,31}$",
};

static const struct key environment_keys[] = {
	{ "image", &image, .implied = "host",
	  .about =
		  "The root filesystem: an imported image, or the host's /usr and a minimal /etc." },
	{ "user", &user, "sandbox", .about = "Who runs commands: root is uid 0, any other 1000." },
	{ "workdir", &values_place, "/workspace",
	  .about = "Where the workspace is mounted and commands start." },
	{ "writable_root", &values_boolean, "false",
	  .about =
		  "Commands may change the root filesystem, which counts against 'disk'. Needs an imported image." },
	{ NULL },
};

const struct type environments_entry = { "a map such as {image: host}", .keys = environment_keys,
					 .called = "in an environment",
					 .finish = finish_environment, NAMED };
