#include "launcher/init/family.h"

#include <signal.h>
#include <stdio.h>
#include <sys/ptrace.h>
#include <sys/resource.h>
#include <sys/wait.h>

#define ROUND_MS 50 /* Adopting an orphan raises no signal. */

void family_begin(struct family *family, pid_t first, const Spec *spec)
{
	*family = (struct family){ .first = first,
				   .status = SIGKILL,
				   .alive = first > 0,
				   .max_size = spec->pids + EXTRA_PIDS,
				   .next_round = NO_DEADLINE };
}

/* Returns whether there may be more. */
static bool reap_one(struct family *family, int options)
{
	struct rusage usage;
	int status;
	pid_t pid = wait4(-1, &status, options | __WALL, &usage);

	family->alive = pid >= 0;
	if (pid <= 0)
		return false;
	/* PTRACE_TRACEME makes the lane a tracer without asking it. */
	if (WIFSTOPPED(status)) {
		(void)ptrace(PTRACE_DETACH, pid, 0L, (long)WSTOPSIG(status));
		return true;
	}
	family->cpu_us += microseconds(usage.ru_utime) + microseconds(usage.ru_stime);
	family->peak_memory = MAX(family->peak_memory, (uint64_t)usage.ru_maxrss * KIB);
	if (pid == family->first) {
		family->first = 0;
		family->status = status;
	}
	return true;
}

static bool is_dead(pid_t child)
{
	siginfo_t end = { 0 };

	return waitid(P_PID, (id_t)child, &end, WEXITED | WNOHANG | WNOWAIT | __WALL) == 0 &&
	       end.si_pid == child && end.si_code != CLD_TRAPPED;
}

/*
 * Until a child is reaped, its number can name no other process, nor any group but one that it
 * made. Returns whether all were dead already.
 */
static bool kill_children(size_t *ret_dead)
{
	FILE *list = fopen("/proc/thread-self/children", "re");
	auto_free char *word = NULL;
	bool all_dead = true;
	size_t size = 0;

	*ret_dead = 0;
	if (!list)
		return false;
	while (getdelim(&word, &size, ' ', list) > 0) {
		pid_t child = (pid_t)strtol(word, NULL, 10);

		if (child <= 1)
			continue;
		if (is_dead(child)) {
			++*ret_dead;
			continue;
		}
		all_dead = false;
		(void)kill(-child, SIGKILL);
		(void)kill(child, SIGKILL);
	}
	(void)fclose(list);
	return all_dead;
}

/*
 * Each child that dies leaves its own to the lane, for the next round. The dead stay unreaped, so a
 * fork bomb has fewer pids each time. Returns whether to reap: all are dead, or no more are dying.
 */
static bool kill_round(struct family *family)
{
	size_t dead, again;

	/* One may have died, and left orphans, after the list was read. */
	if (kill_children(&dead) && kill_children(&again) && again == dead)
		return true;
	if (dead > family->dead)
		family->stalled = deadline_in(KILL_PATIENCE_MS);
	family->dead = dead;
	return deadline_left_ms(family->stalled) == 0;
}

void family_attend(struct family *family)
{
	/* More than max_size means that others have died meanwhile, and SIGCHLD is due again. */
	if (!family->killing || kill_round(family)) {
		for (size_t i = 0; i <= family->max_size && reap_one(family, WNOHANG); i++)
			continue;
		family->dead = 0;
	}
	family->next_round = family->killing && family->alive ? deadline_in(ROUND_MS) : NO_DEADLINE;
}

void family_signal(const struct family *family, int number)
{
	/* A new spare may not have made its group yet. */
	if (family->first > 0 && kill(-family->first, number) < 0)
		(void)kill(family->first, number);
}

void family_kill(struct family *family)
{
	family->killing = true;
	/* One kill(-1) is atomic against fork(), and PID 1 is a lane only if there is no other. */
	if (getpid() == 1) {
		(void)kill(-1, SIGKILL);
		while (reap_one(family, 0))
			continue;
		return;
	}
	family_signal(family, SIGKILL);
	family->stalled = deadline_in(KILL_PATIENCE_MS);
	family->next_round = 0;
}
