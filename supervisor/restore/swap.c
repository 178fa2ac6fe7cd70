/*
 * The state is two folders and a policy, perhaps on another filesystem, so no one call can replace
 * it. But nothing starts without a compiled policy: that goes first and comes last, and whatever a
 * kill leaves between is never used. The next restore then goes on setting aside in the same
 * folder.
 */
#include "supervisor/restore/restore.h"

#include <signal.h>
#include <sys/sendfile.h>

#define ASIDE_DIR TOP_DIR "/replaced-unfinished"
#define OLD ".old"
#define NEW ".new"
#define BESIDE(name, suffix) POLICY_DIR "/.restore." name suffix

static struct move {
	const char *from, *to;
} moves[16];
static size_t n_moves;
static void (*undo_staging)(void);

static void flush(const char *path)
{
	auto_close int folder = step_open(AT_FDCWD, path);

	step_must(folder < 0 ? 0 : fsync(folder), "write %s", path);
}

static void remove_spares(void)
{
	(void)unlink(BESIDE("yaml", NEW));
	(void)unlink(BESIDE("compiled", NEW));
	(void)unlink(BESIDE("yaml", OLD));
	(void)unlink(BESIDE("compiled", OLD));
}

static void move_back(void)
{
	for (; n_moves > 0; n_moves--)
		if (rename(moves[n_moves - 1].to, moves[n_moves - 1].from) < 0)
			return text_say("cannot move %s back: %m; restore again, with --replace",
					moves[n_moves - 1].to);
	remove_spares();
	undo_staging();
}

static void move(const char *from, const char *to)
{
	step_must(rename(from, to), "move %s to %s", from, to);
	moves[n_moves++] = (struct move){ from, to };
}

static void move_if_there(const char *from, const char *to)
{
	if (access(from, F_OK) == 0 || errno != ENOENT)
		move(from, to);
}

static const char *free_name(const char *wanted)
{
	const char *path = wanted;

	for (unsigned n = 2; access(path, F_OK) == 0; n++)
		path = step_format("%s.%u", wanted, n);
	return path;
}

static void copy_if_there(const char *from, const char *to)
{
	auto_close int source = open(from, O_RDONLY | O_CLOEXEC), copy = -1;

	if (source < 0 && errno == ENOENT)
		return;
	step_must(source, "read %s", from);
	copy = open(to, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
	while (step_must(copy < 0 ? -1 : sendfile(copy, source, NULL, MIB), "write %s", to) > 0)
		continue;
	step_must(fsync(copy), "write %s", to);
}

static const char *dated_name(void)
{
	char name[sizeof TOP_DIR + 32];
	struct tm now;

	(void)strftime(name, sizeof name, TOP_DIR "/replaced-%Y%m%dT%H%M%SZ",
		       gmtime_r(&(time_t){ time(NULL) }, &now));
	return free_name(step_format("%s", name));
}

const char *swap_state(void)
{
	const char *aside = dated_name();
	sigset_t all;

	(void)sigfillset(&all);
	(void)sigprocmask(SIG_BLOCK, &all, NULL);
	undo_staging = step_undo;
	step_undo = move_back;
	step_must(mkdir(ASIDE_DIR, 0700) < 0 && errno != EEXIST ? -1 : 0, "make " ASIDE_DIR);
	copy_if_there(POLICY_SOURCE_PATH, free_name(ASIDE_DIR "/policy.yaml"));
	copy_if_there(POLICY_PATH, free_name(ASIDE_DIR "/policy.compiled"));
	copy_if_there("etc/policy.yaml", BESIDE("yaml", NEW));
	copy_if_there("etc/policy.compiled", BESIDE("compiled", NEW));
	flush(ASIDE_DIR);
	flush(TOP_DIR);

	move_if_there(POLICY_PATH, BESIDE("compiled", OLD));
	move_if_there(POLICY_SOURCE_PATH, BESIDE("yaml", OLD));
	flush(POLICY_DIR);
	move_if_there(DAEMON_DIR, free_name(ASIDE_DIR "/daemon"));
	move_if_there(STATE_DIR, free_name(ASIDE_DIR "/launcher"));
	move(IN_TOP(STATE_DIR), STATE_DIR);
	move(IN_TOP(DAEMON_DIR), DAEMON_DIR);
	flush(ASIDE_DIR);
	move(ASIDE_DIR, aside);
	flush(TOP_DIR);
	move(BESIDE("yaml", NEW), POLICY_SOURCE_PATH);
	move(BESIDE("compiled", NEW), POLICY_PATH);
	flush(POLICY_DIR);
	remove_spares();
	return aside;
}
