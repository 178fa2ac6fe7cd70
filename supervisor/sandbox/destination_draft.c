#include "supervisor/sandbox/destination_draft.h"

#include "common/fs.h"

#include <fcntl.h>
#include <stdio.h>

int draft_open(struct draft *draft, const char *path)
{
	size_t length = (size_t)(basename(path) - path);
	auto_free char *folder = length > 0 ? strndup(path, length) : strdup(".");

	draft->dir = folder ? open(folder, O_PATH | O_DIRECTORY | O_CLOEXEC) : -1;
	if (draft->dir < 0)
		return -1;
	draft->fd = openat(draft->dir, ".", O_WRONLY | O_TMPFILE | O_CLOEXEC, 0666);
	if (draft->fd < 0 && errno == EOPNOTSUPP && fs_draw_temporary(draft->temporary) == 0)
		draft->fd = openat(draft->dir, draft->temporary,
				   O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
	return draft->fd < 0 ? -1 : 0;
}

/* Through /proc, because AT_EMPTY_PATH needs a capability before Linux 6.10. */
static int link_unnamed(const struct draft *draft, const char *name)
{
	char self[32];

	(void)snprintf(self, sizeof self, "/proc/self/fd/%d", draft->fd);
	return linkat(AT_FDCWD, self, draft->dir, name, AT_SYMLINK_FOLLOW);
}

int draft_publish(struct draft *draft, const char *path, bool replace)
{
	const char *name = basename(path);
	int dir = draft->dir;

	if (!draft->temporary[0]) {
		if (link_unnamed(draft, name) == 0)
			return 0;
		/* A link cannot replace a file, so that takes a second name for an instant. */
		if (errno != EEXIST || !replace || fs_draw_temporary(draft->temporary) < 0 ||
		    link_unnamed(draft, draft->temporary) < 0)
			return -1;
	}
	/* A network filesystem may report a failed write only now. */
	if (draft->fd >= 0 && close(take_fd(&draft->fd)) < 0)
		return -1;
	if (renameat2(dir, draft->temporary, dir, name, replace ? 0 : RENAME_NOREPLACE) == 0)
		return 0;
	/* NFS lacks that flag, but has links. */
	return errno == EINVAL && !replace ? linkat(dir, draft->temporary, dir, name, 0) : -1;
}

void draft_done(struct draft *draft)
{
	close_owned(&draft->fd);
	if (draft->temporary[0])
		(void)unlinkat(draft->dir, draft->temporary, 0);
	close_owned(&draft->dir);
}
