/* What a command's lane says, and what its silence means. Nothing from init is trusted. */
#include "supervisor/daemon/audit.h"
#include "supervisor/daemon/jobs.h"
#include "supervisor/daemon/store.h"
#include "supervisor/sandbox/exec.h"

#include <signal.h>
#include <sys/param.h>

#define MAX_PID (1 << 22)
#define EXIT_CUBBY_FAILED 125

#define EXIT_AS(why, code, number) \
	(&(Exit){ .reason = EXIT__REASON__##why, .exit_code = (code), .signal = (number) })

void jobs_lose(struct job *job)
{
	jobs_set_exit(job, EXIT_AS(LOST, EXIT_CUBBY_FAILED, 0));
}

/*
 * From when silence is a fault. Not while the command may run: a program that splices to its own
 * streams holds the pipe's lock as it waits, and so holds up its lane.
 */
static int64_t word_due(const struct job *job)
{
	if (!job->started || job->killed)
		return 0;
	if (!job->stored->timeout_ms)
		return NO_DEADLINE;
	return deadline_in((job->command->started_ns - clock_ns(CLOCK_REALTIME)) / NS_PER_MS +
			   (int64_t)job->stored->timeout_ms);
}

void jobs_expect(struct job *job)
{
	job->quiet_until = MAX(deadline_in(SILENCE_MS), word_due(job));
}

/* Only the keeper can end the command now. The next one gets a new init. */
static void give_up_on_init(struct job *job)
{
	struct instance *instance = job->instance;
	auto_locked struct instance *locked = NULL;
	struct error err;

	if (job->started && deadline_left_ms(word_due(job)) == 0) {
		jobs_set_exit(job, job->killed ? EXIT_AS(SIGNALED, 128 + SIGKILL, SIGKILL)
					       : EXIT_AS(TIMEOUT, JOB_EXIT_TIMEOUT, SIGKILL));
	} else {
		error_set(&job->failure, ERR_UNAVAILABLE,
			  "the sandbox's init stopped answering, so the sandbox was stopped; its "
			  "files are kept, and the next command starts it again");
		jobs_lose(job);
	}
	locked = instance_lock(instance, NULL, &err);
	if (locked && instance->starts == job->start && instance->sandbox.init >= 0 &&
	    states_stop(instance, &err) == 0)
		audit_own(instance, "stop", "its init stopped answering");
}

static void hear_silence(struct job *job)
{
	if (deadline_left_ms(job->quiet_until) > 0)
		return;
	if (job->pinged) {
		give_up_on_init(job);
		return;
	}
	(void)lanes_tell(job->lane.link, INIT_REQUEST(PING, ping, true));
	job->pinged = true;
	job->quiet_until = deadline_in(SILENCE_MS);
}

/* A pong that is still to come would be taken for the next command's. */
static void hear_end(struct job *job, const InitEvent *event)
{
	job->reusable = event->reusable && !job->pinged;
	if (event->event_case == INIT_EVENT__EVENT_FAILURE) {
		(void)failure_to_error(event->failure, &job->failure);
		jobs_set_exit(job, EXIT_AS(EXITED, EXIT_CUBBY_FAILED, 0));
	} else if (event->event_case == INIT_EVENT__EVENT_EXIT && exec_exit_ok(event->exit)) {
		jobs_set_exit(job, event->exit);
	} else {
		jobs_lose(job);
	}
}

/* Stored before anybody hears of it, so that the next daemon knows it too. */
static void note_pid(struct job *job, uint32_t pid)
{
	struct error ignored;

	if (!job->command->background || pid == 0 || pid > MAX_PID)
		return;
	job->command->pid = pid;
	store_begin();
	jobs_store(job);
	(void)!store_commit(&ignored);
}

static void hear_hang_up(struct job *job)
{
	if (job->followed && !job->started)
		error_set(
			&job->failure, ERR_INVALID_STATE,
			"the sandbox's init did not take the command; if it has been running since "
			"release 0.4, stop the sandbox and try again");
	jobs_lose(job);
}

InitEvent *jobs_hear(struct job *job, bool readable, struct frame_fds *ret_fds)
{
	InitEvent *event;

	if (!readable) {
		hear_silence(job);
		return NULL;
	}
	event = frame_receive(job->lane.link, &init_event__descriptor, MAX_INIT_EVENT, ret_fds,
			      deadline_in(SILENCE_MS));
	if (!event && errno == ECONNRESET) {
		hear_hang_up(job);
	} else if (!event) {
		give_up_on_init(job);
	} else if (event->event_case == INIT_EVENT__EVENT_OUTPUT ||
		   (event->event_case == INIT_EVENT__EVENT_STARTED && !job->started)) {
		if (!job->started)
			note_pid(job, event->pid);
		job->started = true;
		jobs_expect(job);
		return event;
	} else if (event->event_case == INIT_EVENT__EVENT_PONG) {
		job->pinged = false;
		jobs_expect(job);
	} else {
		hear_end(job, event);
	}
	frame_message_free(&event);
	return NULL;
}
