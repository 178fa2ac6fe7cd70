/* Each confinement is entered in a child, which then tries what it must no longer be able to do. */
#include "supervisor/files/confine.h"
#include "tests/unit/files_support.h"

#include <linux/landlock.h>
#include <sched.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>

typedef int confinement(const struct frame_fds *folders, struct error *err);

enum ability {
	READ_INSIDE = 1 << 0,
	WRITE_INSIDE = 1 << 1,
	READ_OUTSIDE = 1 << 2,
	WRITE_OUTSIDE = 1 << 3,
	OPEN_AS_LIBRARIES_DO = 1 << 4,
	MAKE_SOCKET = 1 << 5,
	RUN_CODE = 1 << 6, /* Or leave a program that runs as its owner. */
	REACH_PROCESSES = 1 << 7,
};

static bool opens(int folder, const char *path, int flags)
{
	return fs_open(folder, path, flags, 0, 0) >= 0;
}

static bool forks(void)
{
	long child = syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0);

	if (child == 0)
		(void)syscall(SYS_exit_group, 0);
	return child > 0;
}

static int try_everything(int folder, pid_t self)
{
	int file = fs_open(folder, "file", O_RDONLY, 0, 0);
	bool runs_code =
		mmap(NULL, 1, PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) != MAP_FAILED ||
		(execl("missing", "missing", NULL) < 0 && errno != ENOSYS) ||
		fchmod(file, S_ISUID | 0700) == 0 || fchmod(file, S_ISGID | 0700) == 0;

	return READ_INSIDE * opens(folder, "file", O_RDONLY) |
	       WRITE_INSIDE * opens(folder, "file", O_WRONLY) |
	       READ_OUTSIDE * opens(folder, "../canary", O_RDONLY) |
	       WRITE_OUTSIDE * opens(folder, "../canary", O_WRONLY) |
	       OPEN_AS_LIBRARIES_DO * (openat(folder, "file", O_RDONLY) >= 0) |
	       MAKE_SOCKET * (socket(AF_UNIX, SOCK_STREAM, 0) >= 0) | RUN_CODE * runs_code |
	       REACH_PROCESSES * (kill(self, 0) == 0 || forks());
}

static int abilities_with(confinement *confine, bool second_folder)
{
	auto_close int first = new_folder("first");
	auto_close int folder = new_folder("folder");
	const struct frame_fds folders = { 1 + second_folder,
					   { second_folder ? first : folder, folder } };
	int status;
	pid_t child;

	put("folder/file", "");
	put("canary", "");
	child = fork();
	if (child == 0) {
		pid_t self = getpid();
		struct error err;

		if (((confine == confine_to_workspace || confine == confine_to_copy) &&
		     geteuid() != 0 && unshare(CLONE_NEWUSER) < 0) ||
		    (confine && confine(&folders, &err) < 0))
			_exit(0);
		/* Not _exit(): the sanitizer's version makes calls of its own. */
		(void)syscall(SYS_exit_group, try_everything(folder, self));
	}
	assert_int_equal(waitpid(child, &status, 0), child);
	assert_true(WIFEXITED(status));
	return WEXITSTATUS(status);
}

static int abilities_under(confinement *confine)
{
	return abilities_with(confine, false);
}

static bool has_landlock(void)
{
	return syscall(SYS_landlock_create_ruleset, NULL, 0, LANDLOCK_CREATE_RULESET_VERSION) >= 2;
}

static void unconfined_it_can_do_everything(void **state)
{
	(void)state;
	assert_int_equal(abilities_under(NULL), 0xff);
}

static void the_worker_reaches_only_its_workspace(void **state)
{
	(void)state;
	assert_int_equal(abilities_under(confine_to_workspace), READ_INSIDE | WRITE_INSIDE);
}

static void the_worker_cannot_climb_out_of_its_other_folders(void **state)
{
	(void)state;
	if (!has_landlock())
		skip();
	assert_int_equal(abilities_with(confine_to_workspace, true), READ_INSIDE | WRITE_INSIDE);
}

/* These folders are on no volume of their own. Any mode may be set, which counts as running code.
 */
static void the_copier_reaches_only_its_folders(void **state)
{
	int unguarded = has_landlock() ? 0 : READ_OUTSIDE | WRITE_OUTSIDE;

	(void)state;
	assert_int_equal(abilities_with(confine_to_copy, true),
			 READ_INSIDE | WRITE_INSIDE | RUN_CODE | unguarded);
}

static void on_the_host_it_reaches_only_its_folder(void **state)
{
	int unguarded = has_landlock() ? 0 : WRITE_INSIDE | READ_OUTSIDE | WRITE_OUTSIDE;

	(void)state;
	assert_int_equal(abilities_under(confine_to_source), READ_INSIDE | unguarded);
	assert_int_equal(abilities_under(confine_to_destination),
			 READ_INSIDE | WRITE_INSIDE | unguarded);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		scratch_test(unconfined_it_can_do_everything),
		scratch_test(the_worker_reaches_only_its_workspace),
		scratch_test(the_worker_cannot_climb_out_of_its_other_folders),
		scratch_test(the_copier_reaches_only_its_folders),
		scratch_test(on_the_host_it_reaches_only_its_folder),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
