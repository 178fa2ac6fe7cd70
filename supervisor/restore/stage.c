/*
 * All is unpacked, checked and fitted to this host in STAGING_DIR, which is this process's working
 * directory. Only then does swap.c touch the state.
 */
#include "supervisor/restore/restore.h"

#include "policy/compiler/holdings.h"
#include "policy/compiler/pack.h"
#include "proto/record.pb-c.h"
#include "supervisor/files/descent.h"

#include <glob.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/param.h>
#include <sys/vfs.h>

#include <linux/magic.h>

#define ENDING_MS 2000 /* For keepers that have just lost their caller. */
#define NS_PER_MS 1000000

/* From linux/fs.h, which cannot be included beside sys/mount.h. */
#define SET_FILE_FLAGS _IOW('f', 2, long)
#define NO_COPY_ON_WRITE 0x00800000

static int open_archive(const char *file)
{
	int fd = streq(file, "-") ? STDIN_FILENO : open(file, O_RDONLY | O_NOCTTY | O_CLOEXEC);
	struct stat status = { 0 };

	step_must(fd < 0 ? -1 : fstat(fd, &status), "read %s", file);
	if (S_ISREG(status.st_mode) && (status.st_uid != 0 || (status.st_mode & 022)))
		step_fail(ERR_DENIED,
			  "a user other than root could have changed %s, and a backup is trusted "
			  "like root; if you trust it, `chown root` and `chmod 600` it",
			  fd == STDIN_FILENO ? "the backup" : file);
	return fd;
}

/* The lock, which is never let go, keeps another from starting. */
static void shut_out_daemon(const char *path)
{
	const int folder = step_open(AT_FDCWD, path);

	if (folder >= 0 && flock(folder, LOCK_EX | LOCK_NB) < 0)
		step_fail(ERR_IN_USE, "cubbyd is running; `cubby stop` the sandboxes that run and "
				      "destroy those in memory, and then stop it, as with "
				      "`systemctl stop cubbyd`");
}

/* Needs the records' lock. */
static const char *find_keeper(const char *path)
{
	auto_close int folder = step_open(AT_FDCWD, path);

	for (char **id = step_list(folder); *id; id++) {
		auto_close int record = step_open(folder, *id);

		if (record >= 0 && flock(record, LOCK_SH | LOCK_NB) < 0)
			return *id;
	}
	return NULL;
}

/* For their locks. A cubbyd that has never run, or a restore that was killed, leaves none. */
static void make_folders(void)
{
	(void)mkdir(DAEMON_DIR, 0700);
	(void)mkdir(STATE_DIR, 0700);
	(void)mkdir(RECORDS_DIR, 0700);
}

/* Returns the records' lock, without which no sandbox can start. */
static int shut_out_sandboxes(void)
{
	for (const int64_t deadline = deadline_in(ENDING_MS);; (void)usleep(50000)) {
		auto_close int lock = step_lock(RECORDS_DIR);
		const char *id = find_keeper(LASTING_DIR) ?: find_keeper(RECORDS_DIR);

		if (!id)
			return take_fd(&lock);
		if (deadline_left_ms(deadline) == 0)
			step_fail(
				ERR_IN_USE,
				"sandbox %s is running, or in memory; end its `cubby run`, or "
				"start cubbyd and `cubby stop` or destroy it. `systemctl stop " SYSTEMD_UNIT
				"` ends them all",
				id);
	}
}

/* The text that a compiled policy was made from. */
static bool read_applied(const char *path, struct source *ret)
{
	auto_close int fd = step_open(AT_FDCWD, path);
	struct policy_file file;
	struct error ignored;
	bool found;

	*ret = (struct source){ &step_arena };
	if (fd < 0 || policy_file_read(fd, &file, &ignored) < 0)
		return false;
	found = pack_read_source(&file, ret, &ignored) == 0;
	frame_message_free(&file.policy);
	return found;
}

static bool has_own_policy(void)
{
	struct source applied, shipped;
	struct error ignored;

	return read_applied(POLICY_PATH, &applied) &&
	       (source_read(&step_arena, SHARE_DIR "/default.yaml", &shipped, &ignored) < 0 ||
		applied.size != shipped.size ||
		memcmp(applied.text, shipped.text, applied.size) != 0);
}

/* What this host has that a newly installed one would not, or NULL. */
static const char *find_state(void)
{
	static const char *const kinds[][2] = {
		{ VOLUMES_DIR "/*", "sandboxes" },
		{ STORED_DIR "/*/*", "snapshots or named workspaces" },
		{ IMAGE_IDS_DIR "/*", "images" },
		{ TEMPLATES_DIR "/*/*", "templates" },
		{ CREDENTIALS_DIR "/*/*", "credentials" },
	};

	for (size_t i = 0; i < ARRAY_LEN(kinds); i++) {
		glob_t found;

		if (glob(kinds[i][0], GLOB_NOSORT, NULL, &found) != GLOB_NOMATCH)
			return kinds[i][1];
	}
	return database_is_in_use() ? "tokens" : has_own_policy() ? "a policy of its own" : NULL;
}

static void require_consent(const struct restore_options *options)
{
	const char *state = options->replace ? NULL : find_state();

	if (state)
		step_fail(ERR_INVALID_STATE,
			  "this host has %s; add --replace to set its state aside in " TOP_DIR
			  ", and restore the backup in its place",
			  state);
}

static void remove_staging(void)
{
	auto_close int folder = open(STAGING_DIR, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
	struct error err;

	if (folder >= 0 && (descent_empty(folder, &err) < 0 || rmdir(STAGING_DIR) < 0))
		text_say("cannot remove " STAGING_DIR "; remove it yourself");
}

/* The user cubby must be able to reach its database. All else in it is closed. */
static int make_staging(void)
{
	static const char *const folders[] = { STATE_DIR,   RECORDS_DIR, LASTING_DIR,
					       VOLUMES_DIR, STORED_DIR,	 DAEMON_DIR };
	struct statfs host = { 0 };
	int staging;

	remove_staging(); /* That of a restore which was killed. */
	step_undo = remove_staging;
	step_must(mkdir(STAGING_DIR, 0700), "make " STAGING_DIR);
	staging = step_open(AT_FDCWD, STAGING_DIR);
	step_must(fchmod(staging, 0711) < 0 ? -1 : fchdir(staging), "make " STAGING_DIR);
	for (size_t i = 0; i < ARRAY_LEN(folders); i++) {
		auto_close int folder = mkdir(IN_TOP(folders[i]), 0700) < 0
						? -1
						: step_open(staging, IN_TOP(folders[i]));

		step_must(folder < 0 ? -1 : fstatfs(folder, &host), "make " STAGING_DIR);
		/* A volume can be reserved there only if it was born so, which its folder decides.
		 */
		if (host.f_type == BTRFS_SUPER_MAGIC &&
		    (streq(folders[i], VOLUMES_DIR) || streq(folders[i], STORED_DIR)))
			step_must(ioctl(folder, SET_FILE_FLAGS, &(int){ NO_COPY_ON_WRITE }),
				  "make " STAGING_DIR);
	}
	return staging;
}

/*
 * A record does not say when its sandbox expires, only that this is after its creation. So it keeps
 * the files for longer than is asked, and cubbyd removes them on time.
 */
static void keep_files(const char *path, int64_t until_ns)
{
	auto_close int folder = step_open(AT_FDCWD, path);

	for (char **id = step_list(folder); *id; id++) {
		auto_close int fd = fs_open_beneath(folder, *id, O_RDWR, 0);
		auto_message Record *record = holdings_read(fd, &record__descriptor);

		if (!record)
			step_fail(ERR_INVALID_ARGUMENT, "the backup's sandbox %s is damaged", *id);
		if (record->state == RECORD__STATE__KEPT)
			record->kept_until_ns = MAX(record->kept_until_ns, until_ns);
		else
			record->retention_ms =
				(uint64_t)MAX((int64_t)record->retention_ms,
					      (until_ns - record->created_ns) / NS_PER_MS + 1);
		step_must(ftruncate(fd, 0) < 0 ? -1 : frame_write_file(fd, &record->base),
			  "write the record of sandbox %s", *id);
	}
}

/* The compiler knows only the fixed paths, so it is shown what is staged there. */
static _Noreturn void run_compiler(void)
{
	if (unshare(CLONE_NEWNS) < 0 || mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0 ||
	    mount("etc", POLICY_DIR, NULL, MS_BIND, NULL) < 0 ||
	    mount(".", TOP_DIR, NULL, MS_BIND, NULL) < 0)
		step_must(-1, "compile the policy apart");
	(void)execl(COMPILER_PATH, "cubby-policy", "apply", "policy.yaml", NULL);
	step_fail(ERR_UNAVAILABLE, "cannot run " COMPILER_PATH ": %m");
}

/* Again, from its text: the users that it names, and cubby itself, may have other ids here. */
static void compile_policy(const struct source *other)
{
	struct source source = *other;
	auto_close int fd = open("policy.yaml", O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	const bool has_edits = rename("etc/policy.yaml", "edited.yaml") == 0;
	pid_t child;

	if (!source.text && !read_applied("etc/policy.compiled", &source))
		step_fail(ERR_INVALID_ARGUMENT,
			  "the backup has no usable policy; give one with --policy FILE");
	step_must(fd < 0 ? -1 : fs_write_all(fd, source.text, source.size), "stage the policy");
	if (mkdir(POLICY_DIR, 0755) == 0)
		step_must(chmod(POLICY_DIR, 0755), "make " POLICY_DIR);
	if ((child = step_fork(-1)) == 0)
		run_compiler();
	if (step_await(child) != EXIT_SUCCESS)
		step_fail(ERR_INVALID_STATE,
			  "the policy cannot be applied on this host; make the users and folders "
			  "that it names, or give another with --policy FILE");
	if (has_edits && !other->text)
		step_must(rename("edited.yaml", "etc/policy.yaml"), "stage the policy");
}

void restore_all(const struct restore_options *options)
{
	const int archive = open_archive(options->file);
	struct source policy = { 0 };
	int64_t keep_until_ns;
	struct error err;
	int staging;

	if (options->policy && source_read(&step_arena, options->policy, &policy, &err) < 0)
		step_fail(err.code, "%s", err.message);
	make_folders();
	shut_out_daemon(DAEMON_DIR);
	(void)close(shut_out_sandboxes());
	require_consent(options);

	staging = make_staging();
	unpacker_run(archive);
	keep_until_ns = clock_ns(CLOCK_REALTIME) + (int64_t)options->keep_ms * NS_PER_MS;
	keep_files(IN_TOP(LASTING_DIR), keep_until_ns);
	keep_files(IN_TOP(RECORDS_DIR), keep_until_ns);
	compile_policy(&policy);
	database_mend(keep_until_ns);
	step_must(syncfs(staging), "write " STAGING_DIR);

	/* Those of `cubby policy` and of the launcher, in their order, until this process ends. */
	(void)step_lock(STATE_DIR);
	(void)shut_out_sandboxes();
	shut_out_daemon(IN_TOP(DAEMON_DIR));
	require_consent(options);
	text_say("restored; start cubbyd. The earlier state is in %s", swap_state());
	remove_staging();
}
