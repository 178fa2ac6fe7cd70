/*
 * Makes entries beneath a root folder. No path is ever resolved through a symbolic link or a mount,
 * so it does not matter which links an archive has made so far, or what else changes the tree.
 * The umask must be 0.
 */
#pragma once

#include "supervisor/files/content.h"

struct tree {
	int root;
	int parent; /* The last that was asked for: neighbours come together. */
	char parent_path[PATH_MAX];
	struct unfinished_folder **folders;
	size_t n_folders, capacity;
};

#define TREE_INIT(folder)                      \
	{                                      \
		.root = (folder), .parent = -1 \
	}

/*
 * Returns the folder that holds `path`, open until the next call, and the path's last part.
 * With `create`, missing folders are made. Returns -1 and sets errno on failure.
 */
int tree_parent(struct tree *tree, const char *path, bool create, const char **ret_name) must_check;

/*
 * Makes the entry under a name that must be free. A file comes back open, for tree_fill().
 * Returns -1 and sets errno on failure: ENOLINK if a hard link's target is not a regular file.
 */
int tree_make(struct tree *tree, const struct files_entry *entry, int dir, const char *name,
	      int *ret_fd) must_check;

int tree_fill(int fd, const struct files_entry *entry, struct content *content, struct error *err)
	must_check;

/* A folder gets its mode and time last, once all is in it. Sets errno on failure. */
int tree_note_folder(struct tree *tree, const struct files_entry *entry) must_check;
int tree_finish(struct tree *tree, struct error *err) must_check;

void tree_done(struct tree *tree);
#define auto_tree __attribute__((cleanup(tree_done)))
