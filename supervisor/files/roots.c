#include "supervisor/files/roots.h"

#include "policy/rules.h"

#include <fcntl.h>
#include <sys/stat.h>

/* For a folder that no command sees. */
#define DEFAULT_WORKDIR "/workspace"

static bool same_mount(int one, int other)
{
	struct statx a, b;

	return one >= 0 && other >= 0 && statx(one, "", AT_EMPTY_PATH, STATX_MNT_ID, &a) == 0 &&
	       statx(other, "", AT_EMPTY_PATH, STATX_MNT_ID, &b) == 0 &&
	       a.stx_mnt_id == b.stx_mnt_id;
}

static void add_root(struct roots *roots, const FilesRoot *given, int fd, int staging)
{
	struct root root = { given->path, fd, given->writable, given->on_host, .staging = staging };
	struct root *workspace = &roots->list[0];

	if (!streq(root.path, workspace->path)) {
		roots->list[roots->count++] = root;
	} else if (fd < 0) {
		workspace->archives_only = true;
	} else {
		root.archives_only = workspace->archives_only;
		*workspace = root;
	}
}

static bool is_full(const char *path)
{
	return path[0] == '/' && rule_relative_ok(path + 1) && strlen(path) < PATH_MAX;
}

int roots_load(struct roots *roots, const FilesSetup *setup, const struct frame_fds *fds,
	       struct error *err)
{
	const char *workdir = setup->workdir[0] ? setup->workdir : DEFAULT_WORKDIR;
	size_t next = setup->lasting || setup->named ? 2 : 1, needed = next;
	const int staging = next == 2 ? fds->fd[1] : -1;
	bool well_formed = is_full(workdir);

	for (size_t i = 0; i < setup->n_roots; i++) {
		needed += (setup->roots[i]->reachable != 0) + (setup->roots[i]->staging != 0);
		well_formed &= is_full(setup->roots[i]->path);
	}
	if (!well_formed || fds->count != needed)
		return fail(err, ERR_INTERNAL, "cubby-files was not given its folders");
	*roots = (struct roots){ calloc(1 + setup->n_roots, sizeof *roots->list), 1, setup->pinned,
				 setup->n_pinned };
	if (!roots->list)
		return fail(err, ERR_INTERNAL, "out of memory");
	roots->list[0] = (struct root){ workdir, fds->fd[0], .writable = true, .staging = staging };
	for (size_t i = 0; i < setup->n_roots; i++) {
		const int fd = setup->roots[i]->reachable ? fds->fd[next++] : -1;

		add_root(roots, setup->roots[i], fd,
			 setup->roots[i]->staging ? fds->fd[next++] : staging);
	}
	for (struct root *root = roots->list; root < roots->list + roots->count; root++)
		if (root->on_host || !same_mount(root->staging, root->fd))
			root->staging = -1;
	return 0;
}

void roots_done(struct roots *roots)
{
	free(roots->list);
}

/* Of two at one path, the later is mounted on top. */
const struct root *roots_find(const struct roots *roots, const char *full)
{
	const struct root *best = NULL;

	for (const struct root *root = roots->list; root < roots->list + roots->count; root++)
		if (rule_path_within(full, root->path) &&
		    (!best || strlen(root->path) >= strlen(best->path)))
			best = root;
	return best;
}

bool roots_lie_within(const struct roots *roots, const char *full)
{
	for (size_t i = 0; i < roots->count; i++)
		if (rule_path_within(roots->list[i].path, full))
			return true;
	return false;
}

bool roots_pin(const struct roots *roots, const char *full)
{
	for (size_t i = 0; i < roots->n_pinned; i++)
		if (rule_path_within(roots_show(roots, roots->pinned[i]), roots_show(roots, full)))
			return true;
	return roots_lie_within(roots, full);
}

static const char *beneath(const struct root *root, const char *full)
{
	const char *rest = full + strlen(root->path);

	return rest + (rest[0] == '/');
}

const char *roots_show(const struct roots *roots, const char *full)
{
	return rule_path_within(full, roots->list->path) ? beneath(roots->list, full) : full;
}

const char *roots_inner(const struct root *root, const char *full)
{
	const char *inner = beneath(root, full);

	return inner[0] ? inner : ".";
}
