#include "supervisor/files/tree.h"

#include "common/fs.h"

struct unfinished_folder {
	size_t order;
	mode_t permissions;
	struct timespec mtime;
	char path[];
};

static int open_folder(int dir, const char *path)
{
	return fs_open_beneath(dir, path, O_PATH | O_DIRECTORY, 0);
}

/* An archive need not list its folders. */
static int make_folders(int root, const char *path)
{
	char parts[PATH_MAX], *rest = memcpy(parts, path, strlen(path) + 1);
	auto_close int dir = open_folder(root, ".");

	for (const char *part; dir >= 0 && (part = strsep(&rest, "/"));) {
		auto_close int above = take_fd(&dir);

		if (mkdirat(above, part, 0755) == 0 || errno == EEXIST)
			dir = open_folder(above, part);
	}
	return take_fd(&dir);
}

int tree_parent(struct tree *tree, const char *path, bool create, const char **ret_name)
{
	char parent[PATH_MAX];

	*ret_name = entry_split(path, parent);
	if (tree->parent >= 0 && streq(parent, tree->parent_path))
		return tree->parent;
	close_owned(&tree->parent);
	memcpy(tree->parent_path, parent, strlen(parent) + 1);
	tree->parent = open_folder(tree->root, parent);
	if (tree->parent < 0 && errno == ENOENT && create)
		tree->parent = make_folders(tree->root, parent);
	return tree->parent;
}

static int make_hard_link(struct tree *tree, const char *target, int dir, const char *name)
{
	char parent[PATH_MAX];
	const char *target_name = entry_split(target, parent);
	auto_close int target_dir = open_folder(tree->root, parent);
	struct stat status;

	if (target_dir < 0 || fstatat(target_dir, target_name, &status, AT_SYMLINK_NOFOLLOW) < 0 ||
	    !S_ISREG(status.st_mode)) {
		errno = ENOLINK;
		return -1;
	}
	return linkat(target_dir, target_name, dir, name, 0);
}

int tree_make(struct tree *tree, const struct files_entry *entry, int dir, const char *name,
	      int *ret_fd)
{
	const struct timespec times[] = { { .tv_nsec = UTIME_OMIT }, entry->mtime };

	switch (entry->kind) {
	case ENTRY_FILE:
		*ret_fd = fs_open_beneath(dir, name, O_RDWR | O_CREAT | O_EXCL, entry->permissions);
		return *ret_fd < 0 ? -1 : 0;
	case ENTRY_FOLDER:
		if (mkdirat(dir, name, entry->permissions | S_IRWXU) < 0)
			return -1;
		return tree_note_folder(tree, entry);
	case ENTRY_SYMLINK:
		if (symlinkat(entry->target, dir, name) < 0)
			return -1;
		(void)utimensat(dir, name, times,
				AT_SYMLINK_NOFOLLOW); /* Not everywhere possible. */
		return 0;
	default:
		return make_hard_link(tree, entry->target, dir, name);
	}
}

/* Some filesystems, such as FAT and SMB, keep modes and times from all but one user. */
static bool set_or_refused(int result)
{
	return result == 0 || errno == EPERM || errno == EOPNOTSUPP;
}

static bool set_time(int fd, struct timespec mtime)
{
	return set_or_refused(
		futimens(fd, (struct timespec[]){ { .tv_nsec = UTIME_OMIT }, mtime }));
}

int tree_fill(int fd, const struct files_entry *entry, struct content *content, struct error *err)
{
	struct piece piece;
	uint64_t end = 0;
	int more;

	while ((more = content_next(content, &piece, err)) > 0) {
		if ((piece.offset != end && lseek(fd, (off_t)piece.offset, SEEK_SET) < 0) ||
		    fs_write_all(fd, piece.data, piece.size) < 0)
			return entry_fail(err, "write", entry->path);
		end = piece.offset + piece.size;
	}
	if (more < 0)
		return -1;
	if ((end < entry->size && ftruncate(fd, (off_t)entry->size) < 0) ||
	    !set_time(fd, entry->mtime))
		return entry_fail(err, "write", entry->path);
	return 0;
}

int tree_note_folder(struct tree *tree, const struct files_entry *entry)
{
	struct unfinished_folder *folder, **grown = tree->folders;
	size_t size = strlen(entry->path) + 1;

	if (tree->n_folders == tree->capacity) {
		grown = reallocarray(grown, 2 * tree->capacity + 16, sizeof *grown);
		if (!grown)
			return -1;
		tree->folders = grown;
		tree->capacity = 2 * tree->capacity + 16;
	}
	folder = malloc(sizeof *folder + size);
	if (!folder)
		return -1;
	*folder = (struct unfinished_folder){ tree->n_folders, entry->permissions, entry->mtime };
	memcpy(folder->path, entry->path, size);
	tree->folders[tree->n_folders++] = folder;
	return 0;
}

/* Inner folders first, while the outer ones can still be entered. Of two alike, the later wins. */
static int compare_folders(const void *one, const void *other)
{
	const struct unfinished_folder *a = *(void *const *)one, *b = *(void *const *)other;
	int order = strcmp(b->path, a->path);

	return order != 0 ? order : (a->order > b->order) - (a->order < b->order);
}

int tree_finish(struct tree *tree, struct error *err)
{
	if (tree->n_folders > 0)
		qsort(tree->folders, tree->n_folders, sizeof *tree->folders, compare_folders);
	for (size_t i = 0; i < tree->n_folders; i++) {
		const struct unfinished_folder *folder = tree->folders[i];
		auto_close int fd =
			fs_open_beneath(tree->root, folder->path, O_RDONLY | O_DIRECTORY, 0);

		if (fd < 0 || !set_time(fd, folder->mtime) ||
		    !set_or_refused(fchmod(fd, folder->permissions)))
			return entry_fail(err, "set the mode and time of", folder->path);
	}
	return 0;
}

void tree_done(struct tree *tree)
{
	close_owned(&tree->parent);
	while (tree->n_folders > 0)
		free(tree->folders[--tree->n_folders]);
	free(tree->folders);
}
