#include "policy/compiler/host.h"

#include "common/paths.h"
#include "policy/compiler/values.h"
#include "policy/compiler/view.h"

#include <grp.h>
#include <limits.h>
#include <pwd.h>
#include <sys/stat.h>

static bool overlap(const char *a, const char *b)
{
	return rule_path_within(a, b) || rule_path_within(b, a);
}

/* What a sandbox would see through this folder and must not, or NULL. */
static const char *exposes(const char *path)
{
	static const char *const private[] = { POLICY_DIR, "/var/lib/cubby", "/proc", "/sys",
					       "/dev" };
	char resolved[PATH_MAX];

	for (size_t i = 0; i < ARRAY_LEN(private); i++)
		if (streq(path, "/") || overlap(path, private[i]) ||
		    (realpath(private[i], resolved) && overlap(path, resolved)))
			return private[i];
	return NULL;
}

static bool read_folder(struct reading *reading, const struct key *key, const struct node *node,
			union value *value)
{
	struct source *source = reading->source;
	Folder *folder = value->message;
	char resolved[PATH_MAX];
	const char *path, *exposed;
	struct stat status;
	int fault = 0;

	(void)key;
	if (node->text[0] != '/')
		return false;
	if (!realpath(node->text, resolved) || stat(resolved, &status) < 0)
		fault = errno;
	else if (!S_ISDIR(status.st_mode))
		fault = ENOTDIR;
	path = fault ? node->text : resolved;
	exposed = exposes(path);
	if (exposed)
		source_blame(source, node->place,
			     QUOTED
			     " would show sandboxes what is in %s; choose a folder apart from it",
			     node->text, exposed);
	else if (fault && (fault != EACCES || geteuid() == 0)) /* Root looks again, to apply it. */
		source_blame(source, node->place,
			     "cannot use " QUOTED ": %s; name a folder that exists", node->text,
			     strerror(fault));
	else
		folder->path = arena_printf(source->arena, "%s", path);
	return true;
}

static json_t *write_folder(const struct viewing *viewing, union value value)
{
	(void)viewing;
	return view_text(((const Folder *)value.message)->path);
}

/* The highest number is no id: to the kernel it means "leave unchanged". */
static bool parse_id(const char *text, uint64_t *ret_id)
{
	return values_parse_count(text, ret_id) && *ret_id < UINT32_MAX;
}

static bool parse_user(const char *text, uint64_t *ret_uid)
{
	const struct passwd *user = getpwnam(text);

	if (!user)
		return parse_id(text, ret_uid);
	*ret_uid = user->pw_uid;
	return true;
}

static bool parse_group(const char *text, uint64_t *ret_gid)
{
	const struct group *group = getgrnam(text);

	if (!group)
		return parse_id(text, ret_gid);
	*ret_gid = group->gr_gid;
	return true;
}

static json_t *write_user(const struct viewing *viewing, union value uid)
{
	const struct passwd *user = getpwuid((uid_t)uid.number);

	return user ? view_text(user->pw_name) : values_write_count(viewing, uid);
}

static json_t *write_group(const struct viewing *viewing, union value gid)
{
	const struct group *group = getgrgid((gid_t)gid.number);

	return group ? view_text(group->gr_name) : values_write_count(viewing, gid);
}

uint32_t host_daemon_uid(void)
{
	const struct passwd *user = getpwnam(DAEMON_USER);

	return user ? user->pw_uid : 0;
}

const struct type host_folder = { "a folder's absolute path", .read = read_folder,
				  .write = write_folder,      .pattern = "^/",
				  .json_type = "string",      NAMED };
const struct type host_user = { "a user of this host or a uid", parse_user, .write = write_user };
const struct type host_group = { "a group of this host or a gid", parse_group,
				 .write = write_group };
