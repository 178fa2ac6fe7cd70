/*
 * Lending a folder to a lasting sandbox, which cubbyd creates and which may start long after.
 * cubbyd's word is not enough, so the owner's own process first asks for a grant: a file in memory
 * that only root can have made, that its holder cannot open, and that serves once. It says where
 * the folder is and which one it is, and every start finds that same one or fails.
 */
#include "launcher/launcher.h"

#include <linux/magic.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/vfs.h>

static bool identify(int folder, struct statx *ret)
{
	return statx(folder, "", AT_EMPTY_PATH, STATX_INO | STATX_UID | STATX_BTIME, ret) == 0;
}

static int64_t born_ns(const struct statx *status)
{
	return status->stx_btime.tv_sec * 1000000000 + status->stx_btime.tv_nsec;
}

/* Returns -1 if the folder has gone, or is another one, or another user's. */
int loan_open(const Loan *loan)
{
	auto_close int folder =
		fs_open(AT_FDCWD, loan->path, O_PATH | O_DIRECTORY, 0, RESOLVE_NO_SYMLINKS);
	struct statx status;

	return folder >= 0 && identify(folder, &status) && status.stx_ino == loan->inode &&
			       born_ns(&status) == loan->born_ns && status.stx_uid == loan->uid
		       ? take_fd(&folder)
		       : -1;
}

static void describe(const struct sandbox *sandbox, Loan *loan, int folder)
{
	const struct share share = { loan->target, .writable = loan->writable };
	auto_close int again = -1;
	struct statx status, found;

	share_choose_owner(sandbox, &share, folder, &loan->uid, &loan->gid);
	loan->path = must_allocate(calloc(1, PATH_MAX));
	if (!identify(folder, &status) ||
	    readlinkat(sandbox->proc, must_format("self/fd/%d", folder), loan->path, PATH_MAX - 1) <
		    0)
		must(-1, "examine a mounted folder");
	loan->inode = status.stx_ino;
	loan->born_ns = born_ns(&status);
	/* Device numbers change at a reboot, so only now can they show that the path is true. */
	again = loan_open(loan);
	if (again < 0 || !identify(again, &found) || found.stx_dev_major != status.stx_dev_major ||
	    found.stx_dev_minor != status.stx_dev_minor)
		die(ERR_INVALID_ARGUMENT,
		    "the folder for %.300s has no path on this host; copy it in with --in instead",
		    loan->target);
}

/* Fills in the loans, and returns the grant. */
int loan_grant(const struct sandbox *sandbox, Grant *grant, const struct frame_fds *folders)
{
	auto_close int file = must(memfd_create("grant", MFD_CLOEXEC), "make a grant");

	if (grant->n_loans != folders->count || grant->n_loans > MAX_MOUNTS)
		die(ERR_INVALID_ARGUMENT, "at most %d folders can be added", MAX_MOUNTS);
	for (size_t i = 0; i < grant->n_loans; i++)
		describe(sandbox, grant->loans[i], folders->fd[i]);
	grant->tenant = (char *)sandbox->plan.grants.tenant;
	if (frame_write_file(file, &grant->base) < 0 || fchmod(file, 0) < 0 ||
	    fchown(file, GRANT_OWNER, GRANT_OWNER) < 0)
		must(-1, "make a grant");
	return must(disk_reopen(sandbox, file, O_PATH), "make a grant");
}

static const Grant *take_grant(const struct sandbox *sandbox, int held)
{
	auto_close int file = -1;
	struct statfs filesystem;
	struct stat status;
	const Grant *grant;

	/* A filesystem of the caller's own could show any owner. */
	if (fstatfs(held, &filesystem) < 0 || filesystem.f_type != TMPFS_MAGIC ||
	    fstat(held, &status) < 0 || status.st_uid != GRANT_OWNER || status.st_mode != S_IFREG)
		return NULL;
	file = must(disk_reopen(sandbox, held, O_RDWR), "read a grant");
	must(flock(file, LOCK_EX), "read a grant");
	grant = frame_read_file(file, &grant__descriptor, MAX_FIRST_REQUEST);
	must(ftruncate(file, 0), "use up a grant");
	return grant;
}

/* Replaces whatever the caller said of the loans with what the grant says. */
void loan_redeem(const struct sandbox *sandbox, Create *create, const struct frame_fds *fds)
{
	const Grant *grant = fds->count == 1 ? take_grant(sandbox, fds->fd[0]) : NULL;

	if (!grant || !streq(grant->tenant, sandbox->record.tenant) || grant->n_loans == 0)
		die(ERR_DENIED, "only a folder's owner can lend it, with `cubby create --mount`");
	create->loans = grant->loans;
	create->n_loans = grant->n_loans;
}
