#include "launcher/init/course.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

#define EXIT_TIMEOUT 124
#define FEW_PIDS 64		       /* On cgroup v2 a spare takes one while it waits. */
#define LONGEST_MS (UINT64_C(1) << 60) /* So that a deadline cannot overflow. */

void course_init(struct course *course, const struct init *init)
{
	const InitSetup *setup = init->setup;

	*course = (struct course){ .init = init, .spare.fd = -1, .pids_events = -1 };
	family_begin(&course->family, 0, setup->spec);
	pumps_init(&course->pumps);
	if (setup->lasting)
		course->pids_events = open(setup->cgroup_v2 ? "/sys/fs/cgroup/work/pids.events"
							    : "/sys/fs/cgroup/pids/pids.events",
					   O_RDONLY | O_CLOEXEC);
}

static uint64_t count_oom_kills(const struct course *course)
{
	return counts_read(course->init->fds.fd[INIT_OOM_COUNTER], "\noom_kill ");
}

static int make_spare(struct course *course)
{
	pid_t pid;

	line_close(&course->spare);
	pid = spare_make(course->init, &course->spare.fd);
	family_begin(&course->family, MAX(pid, 0), course->init->setup->spec);
	return pid;
}

void course_prepare(struct course *course)
{
	const InitSetup *setup = course->init->setup;

	course->stage = COURSE_PREPARED;
	if (!setup->lasting) {
		if (make_spare(course) < 0)
			init_fail("start the command");
		return;
	}
	if (!setup->cgroup_v2 || setup->spec->pids >= FEW_PIDS)
		(void)make_spare(course);
}

static int64_t choose_deadline(const struct init *init, const Exec *exec)
{
	uint64_t limit_ms = exec->background && init->setup->lasting
				    ? LONGEST_MS
				    : init->setup->spec->command_timeout_ms;
	int64_t deadline;

	if (exec->timeout_ms > 0 && exec->timeout_ms < limit_ms)
		limit_ms = exec->timeout_ms;
	deadline = deadline_in((int64_t)limit_ms + 1); /* Deadlines round down. */
	return MIN(deadline, init->expiry);
}

static void fail_to(struct course *course, const char *doing)
{
	init_explain(&course->story->err, doing);
	course->story->failed = true;
}

/* A spare may have been killed for memory. A one-shot sandbox's has no second try. */
static int ensure_spare(struct course *course)
{
	if (!course->init->setup->lasting)
		return 0;
	family_attend(&course->family);
	return course->family.first > 0 ? 0 : make_spare(course);
}

int course_start(struct course *course, const Exec *exec, bool framed)
{
	struct story *story = calloc(1, sizeof *story);

	if (!story || (framed && backlog_open(&story->backlog) < 0)) {
		free(story);
		return -1;
	}
	exit__init(&story->exit);
	course->story = story_share(story);
	course->stage = COURSE_RUNNING;
	course->started = course->timed_out = false;
	course->started_ns = clock_ns(CLOCK_BOOTTIME);
	course->deadline = choose_deadline(course->init, exec);
	if (course->init->setup->lasting) {
		course->oom_kills = count_oom_kills(course);
		course->refused_forks = counts_read(course->pids_events, "max ");
		if (!course->init->setup->networked)
			course->lost_traffic = counts_lost_traffic();
		pumps_plan(&course->pumps, exec, framed ? &story->backlog : NULL);
	}
	if (ensure_spare(course) < 0)
		fail_to(course, "start the command");
	else
		line_send(&course->spare, &exec->base);
	course->pid = course->family.first;
	return 0;
}

static void stop_clock(struct course *course)
{
	course->story->exit.wall_us =
		(uint64_t)(clock_ns(CLOCK_BOOTTIME) - course->started_ns) / 1000;
}

static void kill_all(struct course *course)
{
	if (course->family.killing)
		return;
	if (course->stage == COURSE_RUNNING)
		stop_clock(course);
	course->deadline = deadline_in(KILL_PATIENCE_MS);
	family_kill(&course->family);
}

void course_signal(struct course *course, uint32_t number)
{
	if (!course_has_processes(course))
		return;
	if (number == SIGKILL)
		kill_all(course);
	else
		family_signal(&course->family, (int)number);
}

/* The answer is small, so it comes whole. Returns whether the command has started. */
static bool hear_spare(struct course *course, struct frame_fds *ret_streams)
{
	auto_message InitEvent *event = frame_receive(course->spare.fd, &init_event__descriptor,
						      MAX_NOTICE, ret_streams, deadline_in(0));

	if (!event && errno == ETIMEDOUT)
		return false;
	line_close(&course->spare);
	if (!event)
		return false;
	if (event->event_case == INIT_EVENT__EVENT_FAILURE) {
		(void)failure_to_error(event->failure, &course->story->err);
		course->story->failed = true;
	} else if (course->init->setup->lasting && pumps_open(&course->pumps, ret_streams) < 0) {
		fail_to(course, "take the command's streams");
		pumps_close(&course->pumps);
		kill_all(course);
	}
	course->started = !course->story->failed;
	return course->started;
}

static void describe_end(Exit *end, bool timed_out, int status)
{
	if (timed_out) {
		end->reason = EXIT__REASON__TIMEOUT;
		end->exit_code = EXIT_TIMEOUT;
		end->signal = SIGKILL;
		return;
	}
	if (WIFSIGNALED(status)) {
		end->reason = EXIT__REASON__SIGNALED;
		end->signal = (uint32_t)WTERMSIG(status);
		end->core_dumped = WCOREDUMP(status) != 0;
	}
	end->exit_code = end->signal ? 128 + end->signal : (uint32_t)WEXITSTATUS(status);
	/* The victim is often a compiler or a test, under a command that then merely fails. */
	if (end->oom_kills > 0 && end->exit_code != 0)
		end->reason = EXIT__REASON__OUT_OF_MEMORY;
}

static void finish(struct course *course)
{
	const struct family *family = &course->family;
	Exit *end = &course->story->exit;

	if (!family->killing)
		stop_clock(course);
	/* That status is the spare's own, and it could not say why. */
	if (!course->started && !course->story->failed && WIFEXITED(family->status)) {
		errno = ECONNRESET;
		fail_to(course, "start the command");
	}
	end->cpu_us = family->cpu_us;
	end->peak_memory = family->peak_memory;
	end->left_processes = family->alive;
	end->oom_kills = MAX(count_oom_kills(course), course->oom_kills) - course->oom_kills;
	describe_end(end, course->timed_out, family->status);
	end->missed_network = end->exit_code != 0 && !course->init->setup->networked &&
			      counts_lost_traffic() > course->lost_traffic;
	course->stage = COURSE_ENDED;
	line_close(&course->spare);
	pumps_end(&course->pumps);
}

/* What a command leaves at a limit would keep the next one from working. */
static bool may_leave_processes(const struct course *course)
{
	return course->init->setup->lasting && count_oom_kills(course) == course->oom_kills &&
	       counts_read(course->pids_events, "max ") == course->refused_forks;
}

static void check_for_end(struct course *course)
{
	const struct family *family = &course->family;

	if (!family->killing && family->first > 0 && deadline_left_ms(course->deadline) == 0) {
		course->timed_out = true;
		course->story->exit.lifetime_ended = course->deadline == course->init->expiry;
		kill_all(course);
	}
	if (family->first == 0 && family->alive && !may_leave_processes(course))
		kill_all(course);
	if (family->killing ? !family->alive || deadline_left_ms(course->deadline) == 0
			    : family->first == 0)
		finish(course);
}

int64_t course_watch(const struct course *course, uint64_t keep,
		     struct pollfd events[COURSE_WATCHES])
{
	const bool running = course->stage == COURSE_RUNNING;

	events[WATCH_CHILDREN] = (struct pollfd){ course->init->signals, POLLIN };
	events[WATCH_SPARE] = (struct pollfd){ running ? course->spare.fd : -1,
					       course->spare.frame ? POLLIN | POLLOUT : POLLIN };
	if (pumps_watch(&course->pumps, keep, events))
		return 0;
	return MIN(course->family.next_round, running ? course->deadline : NO_DEADLINE);
}

bool course_attend(struct course *course, uint64_t keep, const struct pollfd events[COURSE_WATCHES],
		   struct frame_fds *ret_streams)
{
	struct family *family = &course->family;
	struct signalfd_siginfo ignored;
	bool started = false;

	if (events[WATCH_CHILDREN].revents)
		(void)!read(course->init->signals, &ignored, sizeof ignored);
	if (events[WATCH_CHILDREN].revents || deadline_left_ms(family->next_round) == 0)
		family_attend(family);
	/* A quick command can end before its start has been heard of. */
	if (course->stage == COURSE_RUNNING && course->spare.fd >= 0 &&
	    (events[WATCH_SPARE].revents || family->first == 0)) {
		(void)line_flush(&course->spare);
		started = hear_spare(course, ret_streams);
	}
	if (course->stage == COURSE_RUNNING)
		check_for_end(course);
	pumps_attend(&course->pumps, keep, events);
	if (course->stage != COURSE_ENDED)
		return started;
	if (course->story && (!course->pumps.backlog || pumps_flushed(&course->pumps)))
		course->story->complete = true;
	if (course_is_clear(course))
		pumps_close(&course->pumps);
	return started;
}

bool course_has_processes(const struct course *course)
{
	return course->stage >= COURSE_RUNNING && course->family.alive;
}

bool course_is_clear(const struct course *course)
{
	return course->stage != COURSE_RUNNING && !course_has_processes(course) &&
	       pumps_flushed(&course->pumps);
}
