/*
 * Each file is written whole under a temporary name, then renamed. The compiled one goes last, so
 * a crash between the two leaves the old policy in force and the new text as an unapplied edit.
 */
#include "policy/compiler/store.h"

#include "common/fs.h"
#include "common/paths.h"
#include "common/text.h"
#include "policy/compiler/pack.h"
#include "proto/frame.h"

#include <signal.h>
#include <sys/file.h>
#include <sys/stat.h>

/* Fixed names, so that the next run removes what a killed one left. */
#define STAGED_POLICY POLICY_DIR "/.policy.compiled.new"
#define STAGED_SOURCE POLICY_DIR "/.policy.yaml.new"

/* What becomes of POLICY_SOURCE_PATH. */
enum copying { LEAVE, REPLACE, SAVE_AND_REPLACE };

/* Not POLICY_DIR, which anyone may open, and so could lock for ever. */
int store_lock(struct error *err)
{
	auto_close int fd = open(STATE_DIR, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	if (fd < 0 || flock(fd, LOCK_EX) < 0)
		return fail(err, ERR_UNAVAILABLE,
			    "open " STATE_DIR ": %m; as root, run " LIBEXEC_DIR "/setup");
	return take_fd(&fd);
}

Policy *store_read(struct arena *arena, struct source *ret_source)
{
	auto_close int fd = open(POLICY_PATH, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
	struct policy_file file = { 0 };
	struct error ignored;
	struct stat status;

	*ret_source = (struct source){ arena, POLICY_PATH };
	/* Writing again a file that others could change would make the launcher trust it. */
	if (fd < 0 || fstat(fd, &status) < 0 || status.st_uid != 0 ||
	    (status.st_mode & (S_IWGRP | S_IWOTH)) || policy_file_read(fd, &file, &ignored) < 0)
		return NULL;
	if (pack_read_source(&file, ret_source, &ignored) < 0)
		frame_message_free(&file.policy);
	return file.policy;
}

static bool same_text(const struct source *a, const struct source *b)
{
	return a->size == b->size && memcmp(a->text, b->text, a->size) == 0;
}

bool store_is_edited(const struct source *applied)
{
	struct source present;
	struct error ignored;

	if (source_read(applied->arena, POLICY_SOURCE_PATH, &present, &ignored) < 0)
		return errno != ENOENT;
	return !same_text(&present, applied);
}

static enum copying choose_copying(const struct source *source)
{
	struct source present, applied;
	auto_message Policy *policy = store_read(source->arena, &applied);
	struct error ignored;

	if (source_read(source->arena, POLICY_SOURCE_PATH, &present, &ignored) < 0)
		return errno == ENOENT ? REPLACE : SAVE_AND_REPLACE;
	if (same_text(&present, source))
		return LEAVE;
	return policy && same_text(&present, &applied) ? REPLACE : SAVE_AND_REPLACE;
}

static int stage(const char *path, const void *data, size_t size, struct error *err)
{
	auto_close int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);

	if (fd < 0 || fs_write_all(fd, data, size) < 0 || fsync(fd) < 0)
		return fail(err, errno == ENOSPC ? ERR_DISK_FULL : ERR_UNAVAILABLE,
			    "write in " POLICY_DIR ": %m; the policy in force is unchanged");
	return 0;
}

/* Under a name that is free: an earlier one may hold other edits. */
static int save_edits(struct arena *arena, const char **ret_path, struct error *err)
{
	const char *path = POLICY_SOURCE_PATH ".old";

	for (unsigned n = 2; link(POLICY_SOURCE_PATH, path) < 0; n++) {
		if (errno != EEXIST)
			return fail(err, ERR_UNAVAILABLE,
				    "save " POLICY_SOURCE_PATH " as %s: %m; move it away", path);
		path = arena_printf(arena, POLICY_SOURCE_PATH ".old.%u", n);
	}
	*ret_path = path;
	return 0;
}

static int commit(struct live *live, enum copying copying, const char **ret_saved,
		  struct error *err)
{
	auto_close int hold = live_check_and_hold(live, err);

	if (hold < 0 ||
	    (copying == SAVE_AND_REPLACE && save_edits(live->arena, ret_saved, err) < 0))
		return -1;
	if (copying != LEAVE && rename(STAGED_SOURCE, POLICY_SOURCE_PATH) < 0) {
		error_set(err, ERR_UNAVAILABLE, "replace " POLICY_SOURCE_PATH ": %m");
		if (*ret_saved)
			(void)unlink(*ret_saved);
		*ret_saved = NULL;
		return -1;
	}
	if (rename(STAGED_POLICY, POLICY_PATH) < 0)
		return fail(err, ERR_UNAVAILABLE, "replace " POLICY_PATH ": %m");
	live_remove_revisions(live);
	return 0;
}

static void remove_staged(void)
{
	(void)unlink(STAGED_POLICY);
	(void)unlink(STAGED_SOURCE);
}

static int replace_files(struct live *live, const struct source *source, ProtobufCBinaryData packed,
			 enum copying copying, struct error *err)
{
	auto_close int folder = open(POLICY_DIR, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	const char *saved = NULL;
	int result;

	if (stage(STAGED_POLICY, packed.data, packed.len, err) < 0 ||
	    (copying != LEAVE && stage(STAGED_SOURCE, source->text, source->size, err) < 0))
		return -1;
	result = commit(live, copying, &saved, err);
	if (saved)
		text_say(POLICY_SOURCE_PATH " had edits that were not applied; they are now in %s",
			 saved);
	if (result == 0 && fsync(folder) < 0)
		return fail(err, ERR_UNAVAILABLE,
			    "the policy is in force, but may not be on the disk: %m");
	return result;
}

int store_write(struct live *live, const struct source *source, bool copy_source, struct error *err)
{
	enum copying copying = copy_source ? choose_copying(source) : LEAVE;
	ProtobufCBinaryData packed;
	sigset_t all, before;
	int result;

	(void)umask(022);
	if (pack_policy(live->after, source, &packed, err) < 0)
		return -1;
	(void)mkdir(POLICY_DIR, 0755);
	/* Ctrl-C waits until no temporary file is left. */
	(void)sigfillset(&all);
	(void)sigprocmask(SIG_BLOCK, &all, &before);
	remove_staged();
	result = replace_files(live, source, packed, copying, err);
	remove_staged();
	(void)sigprocmask(SIG_SETMASK, &before, NULL);
	return result;
}

int store_rehearse(struct live *live, const struct source *source, struct error *err)
{
	auto_close int hold = -1;
	ProtobufCBinaryData packed;

	if (pack_policy(live->after, source, &packed, err) < 0)
		return -1;
	hold = live_check_and_hold(live, err);
	return hold < 0 ? -1 : 0;
}
