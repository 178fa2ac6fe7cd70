/*
 * Taking a snapshot, and forking one. Between disks of one size that is a copy of the written
 * blocks. Otherwise a worker copies the files.
 *
 * The filesystem itself is never frozen, because a keeper that died then would leave it so, with
 * writers that nothing can kill. All who could write to it are stopped instead.
 */
#include "launcher/launcher.h"

#include <sys/ioctl.h>
#include <sys/vfs.h>
#include <sys/wait.h>

#define TRIES 3
#define STOP_MS 5000

/* From linux/fs.h, which cannot be included beside sys/mount.h. */
#define TRIM _IOWR('X', 121, uint64_t[3])

static void add_folder(struct frame_fds *folders, const struct volume *volume, const char *part)
{
	folders->fd[folders->count++] =
		must(volume_open_part(volume, part), "open a disk's folder");
}

/* The workspace and the root may be on different volumes. With no `root` there is none to copy. */
static void copy_files(const struct sandbox *sandbox, const struct volume *workspace,
		       const struct volume *root, uid_t user, const struct volume *to)
{
	struct frame_fds folders = { 0 };
	FilesCopy copy = FILES_COPY__INIT;

	copy.old_user = user;
	copy.new_user = sandbox->record.uid;
	add_folder(&folders, workspace, VOLUME_WORKSPACE);
	add_folder(&folders, to, VOLUME_WORKSPACE);
	if (root) {
		add_folder(&folders, root, VOLUME_ROOT);
		add_folder(&folders, to, VOLUME_ROOT);
	}
	workers_copy(sandbox, &copy, &folders, to->image < 0);
}

static int64_t changed_ns(int image)
{
	struct stat status;

	must(fstat(image, &status), "examine the sandbox's disk");
	return status.st_mtim.tv_sec * 1000000000 + status.st_mtim.tv_nsec;
}

/*
 * A disk that has been flushed, and to which no write then begins, is what a power cut would leave.
 * The image's time shows whether one did, once the coarse clock that sets it has moved on. A
 * bucket's worker might, since it is not stopped.
 */
static void copy_blocks(const struct sandbox *sandbox, int image)
{
	const struct volume *volume = &sandbox->volume;

	for (int tries = 0; tries < TRIES; tries++) {
		int64_t before;

		must(disk_sync(volume), "write the sandbox's disk");
		before = changed_ns(volume->image);
		for (int ms = 0; ms < 20 && clock_ns(CLOCK_REALTIME_COARSE) <= before; ms++)
			(void)usleep(1000);
		disk_copy(sandbox, volume->image, image, sandbox->record.disk);
		if (changed_ns(volume->image) == before)
			return;
	}
	die(ERR_UNAVAILABLE,
	    "the sandbox's disk kept changing; try again, or stop the sandbox first");
}

/*
 * Removes all but the workspace and the root, and then the blocks of all that was ever removed. The
 * emptied folders go too, for the sake of their attributes.
 */
static void scrub(const struct sandbox *sandbox, const struct volume *volume)
{
	static const char *const private[] = { VOLUME_HOME, VOLUME_TMP, VOLUME_STAGING,
					       VOLUME_SCRATCH };
	auto_close int top = must(volume_open_part(volume, "."), "open the snapshot");
	struct frame_fds folders = { 0 };
	FilesCopy copy = FILES_COPY__INIT;

	for (size_t i = 0; i < ARRAY_LEN(private); i++)
		if (faccessat(top, private[i], F_OK, AT_SYMLINK_NOFOLLOW) == 0 || errno != ENOENT)
			add_folder(&folders, volume, private[i]);
	copy.emptied = (uint32_t)folders.count;
	workers_copy(sandbox, &copy, &folders, false);
	for (size_t i = 0; i < ARRAY_LEN(private); i++)
		if (unlinkat(top, private[i], AT_REMOVEDIR) < 0 && errno != ENOENT)
			must(-1, "write the snapshot");
	must(syncfs(top), "write the snapshot");
	(void)ioctl(top, TRIM, (uint64_t[3]){ 0, UINT64_MAX, 0 }); /* No sandbox can read those. */
}

static uint64_t bytes_in_use(const struct volume *volume)
{
	struct statfs counts;

	must(fstatfs(volume->mount, &counts), "measure the sandbox's disk");
	return (counts.f_blocks - counts.f_bfree) * (uint64_t)counts.f_bsize;
}

/* The quota is that of the policy in force, whatever the sandbox was created under. */
static void choose_quota(struct sandbox *sandbox)
{
	static struct plan present;

	plan_read(&present, trust_open_policy());
	plan_choose_tenant(&present, &sandbox->caller, sandbox->record.tenant);
	sandbox->plan.grants = present.grants;
}

/* In a child, so that a failure costs the sandbox nothing. Its first reply means "copied". */
static _Noreturn void make(struct sandbox *sandbox, const struct lines *lines)
{
	const struct volume *workspace = volume_for_workspace(sandbox);
	const bool has_root = sandbox->plan.environment->writable_root;
	const bool by_blocks = workspace == &sandbox->volume && !sandbox->record.in_memory;
	Stored stored = store_describe(sandbox, SNAPSHOT, record_draw_id()), *list = &stored;
	struct volume volume = NO_VOLUME;
	Reply reply = REPLY__INIT;

	child_tie(lines);
	/* A lock on the keeper's own descriptor would outlive this process. */
	sandbox->records = trust_open_folder(RECORDS_DIR, false);
	stored.image = has_root ? sandbox->record.image : "";
	choose_quota(sandbox);
	volume.image = store_begin(sandbox, &stored, by_blocks ? 0 : bytes_in_use(workspace));
	if (by_blocks) {
		copy_blocks(sandbox, volume.image);
		must(frame_send(lines->setup[1], &reply.base, NULL, NO_DEADLINE), "answer");
	} else {
		disk_format(volume.image, &sandbox->plan.file, stored.disk, true);
	}
	disk_mount(&volume, DURABLE);
	disk_map_ids(&volume, sandbox->userns);
	if (by_blocks) {
		scrub(sandbox, &volume);
	} else {
		volume_lay_out(sandbox, &volume);
		child_tie(lines);
		copy_files(sandbox, workspace, has_root ? &sandbox->volume : NULL, stored.uid,
			   &volume);
		must(frame_send(lines->setup[1], &reply.base, NULL, NO_DEADLINE), "answer");
	}
	must(disk_sync(&volume) < 0 ? -1 : disk_release(sandbox, &volume, RELEASE_MS),
	     "write the snapshot");
	disk_shrink(volume.image, stored.disk);
	store_publish(sandbox, &stored, volume.image);
	stored.n_file_rules = 0;
	reply.stored = &list;
	reply.n_stored = 1;
	_exit(frame_send(lines->setup[1], &reply.base, NULL, NO_DEADLINE) < 0);
}

/* One that a pause has frozen, or that is stuck in a lent folder, is not writing here either. */
static void stop_worker(int pidfd, bool frozen)
{
	const int64_t deadline = deadline_in(frozen ? 0 : STOP_MS);
	siginfo_t state = { 0 };

	child_signal(pidfd, SIGSTOP);
	while (waitid(P_PIDFD, (id_t)pidfd, &state, WSTOPPED | WEXITED | WNOHANG | WNOWAIT) == 0 &&
	       state.si_pid == 0 && deadline_left_ms(deadline) > 0)
		(void)usleep(100);
}

static int hold_still(struct sandbox *sandbox)
{
	Freeze freeze = FREEZE__INIT;

	freeze.paused = true;
	stop_worker(sandbox->workers[FILES_WORKER], false);
	stop_worker(sandbox->workers[CHARGED_WORKER], sandbox->frozen);
	return sandbox->frozen ? 0 : lasting_freeze(sandbox, &freeze);
}

static void let_go(struct sandbox *sandbox, bool was_frozen)
{
	child_signal(sandbox->workers[FILES_WORKER], SIGCONT);
	child_signal(sandbox->workers[CHARGED_WORKER], SIGCONT);
	if (!was_frozen)
		(void)!lasting_freeze(sandbox, &(Freeze)FREEZE__INIT);
}

static Reply *hear(const struct lines *lines, struct error *err)
{
	Reply *reply =
		frame_receive(lines->setup[0], &reply__descriptor, MAX_REQUEST, NULL, NO_DEADLINE);

	if (reply && !reply->failure)
		return reply;
	if (reply)
		(void)failure_to_error(reply->failure, err);
	else
		error_set(err, ERR_UNAVAILABLE, "the snapshot was cut short; try again");
	frame_message_free(&reply);
	return NULL;
}

/* Returns the reply for the caller, once the snapshot is on the disk. */
Reply *snapshot_take(struct sandbox *sandbox, struct error *err)
{
	const bool was_frozen = sandbox->frozen;
	auto_lines struct lines lines = NO_LINES;
	auto_message Reply *copied = NULL;
	Reply *taken;
	int child = -1;
	pid_t pid;

	lasting_mount(sandbox);
	pid = hold_still(sandbox) < 0 ? -1 : child_start(&lines, 0, -1, &child);
	if (pid == 0)
		make(sandbox, &lines);
	if (pid < 0)
		error_set(err, ERR_UNAVAILABLE,
			  "cannot freeze the sandbox and copy it: %m; try again");
	else
		copied = hear(&lines, err);
	let_go(sandbox, was_frozen);
	taken = copied ? hear(&lines, err) : NULL;
	child_reap(&child);
	return taken;
}

/* For a fork. From here the snapshot cannot be removed, and so neither can its image. */
void snapshot_choose(struct sandbox *sandbox)
{
	const Environment *environment = sandbox->plan.environment;
	const char *id = sandbox->record.create->snapshot, *image;
	const Stored *snapshot = sandbox->snapshot =
		store_require(store_take(sandbox, SNAPSHOT, id, O_RDONLY, &sandbox->origin.image),
			      SNAPSHOT, id, true);

	record_unlock_all(sandbox);
	image = *snapshot->image ? image_load(environment, snapshot->image)->name : NULL;
	if (image && (!environment->writable_root || !streq(environment->image, image)))
		die(ERR_INVALID_ARGUMENT,
		    "the snapshot has a writable root, so it needs an environment with `image: %s` "
		    "and writable_root, as %s had",
		    image, snapshot->environment);
}

/* Whether a copy of its blocks makes this sandbox's disk. */
bool snapshot_fits(const struct sandbox *sandbox)
{
	const Record *record = &sandbox->record;

	return sandbox->snapshot && !record->in_memory && sandbox->snapshot->disk == record->disk &&
	       sandbox->snapshot->uid == record->uid;
}

/* Fills a new volume that such a copy did not make. */
void snapshot_restore(struct sandbox *sandbox)
{
	const Stored *snapshot = sandbox->snapshot;
	struct volume *origin = &sandbox->origin;

	if (snapshot && !snapshot_fits(sandbox)) {
		disk_mount(origin, "ro");
		disk_map_ids(origin, sandbox->userns);
		copy_files(sandbox, origin, *snapshot->image ? origin : NULL, snapshot->uid,
			   &sandbox->volume);
		must(sandbox->record.in_memory ? 0 : disk_sync(&sandbox->volume),
		     "write the sandbox's disk");
	}
	disk_close(origin);
	sandbox->snapshot = NULL;
}
