#include "supervisor/backup/backup.h"

#include <signal.h>
#include <stdarg.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>

#define LOCK_PATH "/run/cubby-backup.lock"
#define EXIT_USAGE 2

struct arena step_arena;
void (*step_undo)(void);
static const char *command_name;

void step_begin(const char *command)
{
	struct rlimit files; /* Each policy, image, layer and audit trail takes one. */

	command_name = command;
	if (fs_fill_standard_streams() < 0)
		exit(EXIT_FAILURE);
	if (getrlimit(RLIMIT_NOFILE, &files) == 0)
		(void)setrlimit(RLIMIT_NOFILE, &(struct rlimit){ files.rlim_max, files.rlim_max });
	(void)umask(077);
	(void)signal(SIGCHLD, SIG_DFL);
	(void)signal(SIGPIPE, SIG_IGN);
	(void)signal(SIGXFSZ, SIG_IGN);
	(void)setvbuf(stderr, NULL, _IOLBF, 0);
}

void step_misuse(const char *what)
{
	text_say("%s: %s; see `cubby %s --help`", error_name(ERR_INVALID_ARGUMENT), what,
		 command_name);
	exit(EXIT_USAGE);
}

const char *step_file(char **operands, int stream)
{
	if (!operands[0] || !*operands[0] || operands[1])
		step_misuse("name one FILE, or - for a pipe");
	if (streq(operands[0], "-") && isatty(stream))
		step_misuse("- stands for a pipe, and this is a terminal");
	return operands[0];
}

void step_take_turn(int how)
{
	int lock;

	if (geteuid() != 0)
		step_fail(ERR_DENIED, "only root may do this; run it again with sudo");
	lock = open(LOCK_PATH, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
	if (flock((int)step_must(lock, "open " LOCK_PATH), how | LOCK_NB) < 0)
		step_fail(ERR_IN_USE, "another backup or restore is under way; wait for it to end");
}

void step_fail(enum error_code code, const char *format, ...)
{
	char message[1024];
	va_list args;

	va_start(args, format);
	(void)vsnprintf(message, sizeof message, format, args);
	va_end(args);
	text_say("%s: %s", error_name(code), message);
	if (step_undo)
		step_undo();
	_exit(EXIT_FAILURE);
}

int64_t step_must(int64_t result, const char *format, ...)
{
	const int cause = errno;
	char what[512];
	va_list args;

	if (result >= 0)
		return result;
	va_start(args, format);
	(void)vsnprintf(what, sizeof what, format, args);
	va_end(args);
	if (cause == ENOSPC || cause == EDQUOT)
		step_fail(ERR_DISK_FULL, "cannot %s: %s; make room, and try again", what,
			  strerror(cause));
	step_fail(cause == ENOENT ? ERR_FILE_NOT_FOUND : ERR_UNAVAILABLE, "cannot %s: %s", what,
		  strerror(cause));
}

int step_open(int dir, const char *path)
{
	int fd = fs_open(dir, path, O_RDONLY | O_NONBLOCK | O_NOCTTY, 0, RESOLVE_NO_SYMLINKS);

	return fd < 0 && errno == ENOENT ? -1 : (int)step_must(fd, "open %s", path);
}

int step_lock(const char *folder)
{
	int fd = step_open(AT_FDCWD, folder);

	if (fd < 0)
		step_fail(ERR_UNAVAILABLE, "%s is missing; run " LIBEXEC_DIR "/setup", folder);
	step_must(flock(fd, LOCK_EX), "lock %s", folder);
	return fd;
}

char **step_list(int folder)
{
	auto_closedir DIR *list = folder < 0 ? NULL : fs_list(folder);
	const struct dirent *entry;
	char **names = NULL;
	size_t count = 0;

	while (list && (entry = fs_next(list)))
		if (entry->d_name[0] != '.')
			arena_push(&step_arena, names, count, step_format("%s", entry->d_name));
	step_must(folder >= 0 && errno && errno != ENOENT ? -1 : 0, "list a folder of the state");
	arena_push(&step_arena, names, count, NULL);
	return names;
}

int step_spool(const char *folder, char **ret_path)
{
	char *path = step_format("%s/.cubby-XXXXXX", folder);
	int fd = ret_path ? -1 : open(folder, O_RDWR | O_TMPFILE | O_CLOEXEC, 0600);

	if (fd >= 0)
		return fd;
	fd = (int)step_must(mkostemp(path, O_CLOEXEC), "make a temporary file in %s", folder);
	if (ret_path)
		*ret_path = path;
	else
		(void)unlink(path);
	return fd;
}

pid_t step_fork(int keep)
{
	const pid_t child = (pid_t)step_must(fork(), "start a process");
	int nowhere;

	if (child > 0)
		return child;
	step_undo = NULL;
	step_must(prctl(PR_SET_PDEATHSIG, SIGKILL), "start a process");
	/* Either may be the archive, which is trusted like root. */
	nowhere = open("/dev/null", O_RDWR | O_CLOEXEC);
	if (dup2(nowhere, STDIN_FILENO) < 0 || dup2(nowhere, STDOUT_FILENO) < 0)
		step_must(-1, "start a process");
	if (keep >= 0)
		step_must(dup2(keep, CHANNEL_FD), "start a process");
	step_must(close_range(CHANNEL_FD + (keep >= 0), ~0U, 0), "start a process");
	return 0;
}

int step_await(pid_t child)
{
	int status = 0;

	step_must(waitpid(child, &status, 0), "wait for a process");
	if (!WIFEXITED(status))
		step_fail(ERR_UNAVAILABLE, "a helper was killed by signal %d; try again",
			  WTERMSIG(status));
	return WEXITSTATUS(status);
}
