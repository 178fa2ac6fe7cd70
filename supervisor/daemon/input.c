/*
 * Input for a background command, and finding one by its pid. Whether a command takes input was
 * settled with its start, by the tool rules, so no rule is asked here.
 */
#include "supervisor/daemon/audit.h"
#include "supervisor/daemon/calls.h"
#include "supervisor/daemon/jobs.h"
#include "supervisor/daemon/store.h"

#include <inttypes.h>
#include <sys/param.h>

/* A call with input. Those for one command go one at a time, in the order in which they came. */
struct feeder {
	struct call *call;
	uint64_t command;
	struct intake intake; /* The job's, during its turn: the job may be freed meanwhile. */
	TAILQ_ENTRY(feeder) link;
};

static TAILQ_HEAD(, feeder) feeders = TAILQ_HEAD_INITIALIZER(feeders);

static int resolve(const struct call *call, uint32_t pid, uint64_t *command, struct error *err)
{
	const struct job *job;

	if (!pid)
		return 0;
	if (*command)
		return fail(err, ERR_INVALID_ARGUMENT, "give either `command` or `pid`");
	LIST_FOREACH(job, &call->instance->jobs, link) {
		if (job->command->pid == pid && !job->command->exit) {
			*command = job->command->id;
			return 0;
		}
	}
	return fail(err, ERR_NOT_FOUND,
		    "no background command is running with the pid %" PRIu32
		    "; list those that are",
		    pid);
}

int jobs_resolve_pid(struct call *call, struct error *err)
{
	const Call *request = call->request;

	switch (request->operation_case) {
	case CALL__OPERATION_LOGS:
		return resolve(call, request->logs->pid, &request->logs->command, err);
	case CALL__OPERATION_KILL:
		return resolve(call, request->kill->pid, &request->kill->command, err);
	case CALL__OPERATION_INPUT:
		return resolve(call, request->input->pid, &request->input->command, err);
	default:
		return 0;
	}
}

static struct job *find_running(const struct call *call, struct error *err)
{
	const uint64_t id = call->request->input->command;
	struct job *job = jobs_find(call->instance, id);

	if (job && !job->command->exit)
		return job;
	error_set(err, ERR_NOT_FOUND, "command %" PRIu64 " is not running; list those that are",
		  id);
	return NULL;
}

static bool is_first(const struct feeder *feeder)
{
	const struct feeder *other = TAILQ_FIRST(&feeders);

	while (other->call->instance != feeder->call->instance || other->command != feeder->command)
		other = TAILQ_NEXT(other, link);
	return other == feeder;
}

static int link_broke(struct feeder *feeder, struct error *err)
{
	close_owned(&feeder->intake.link);
	feeder->intake.unanswered = 0;
	if (jobs_await_end(feeder->call, feeder->command, deadline_in(SILENCE_MS), err) < 0 ||
	    !find_running(feeder->call, err))
		return -1;
	return fail(err, ERR_UNAVAILABLE, "the sandbox's init did not take the input; try again");
}

/* The lane of a command that has ended throws input away, so this needs no deadline of its own. */
static int await_link(struct feeder *feeder, short event, struct error *err)
{
	int ready = 0;

	while (ready == 0)
		ready = call_wait(feeder->call, NULL, (struct pollfd){ feeder->intake.link, event },
				  NO_DEADLINE, err);
	return ready;
}

static int tell(struct feeder *feeder, const InitRequest *request, struct error *err)
{
	while (lanes_tell(feeder->intake.link, request) < 0) {
		if (errno != ETIMEDOUT)
			return link_broke(feeder, err);
		if (await_link(feeder, POLLOUT, err) < 0)
			return -1;
	}
	return 0;
}

/* A lane reads a ping only once the command's pipe or terminal has taken all that came before. */
static int await_taking(struct feeder *feeder, struct error *err)
{
	if (tell(feeder, INIT_REQUEST(PING, ping, true), err) < 0)
		return -1;
	for (feeder->intake.unanswered++; feeder->intake.unanswered > 0;
	     feeder->intake.unanswered--) {
		auto_message InitEvent *pong = NULL;

		if (await_link(feeder, POLLIN, err) < 0)
			return -1;
		pong = frame_receive(feeder->intake.link, &init_event__descriptor, MAX_INIT_EVENT,
				     NULL, deadline_in(SILENCE_MS));
		/* A lane that is done with the command hangs up. It may have ended on this input.
		 */
		if (!pong)
			return link_broke(feeder, err) < 0 && err->code != ERR_NOT_FOUND ? -1 : 0;
	}
	return 0;
}

static int end_input(struct feeder *feeder, struct error *err)
{
	struct job *job;

	if (tell(feeder, INIT_REQUEST(END_INPUT, end_input, true), err) < 0)
		return -1;
	job = jobs_find(feeder->call->instance, feeder->command);
	if (!job || job->command->terminal)
		return 0;
	job->command->takes_input = false;
	store_begin();
	jobs_store(job);
	return store_commit(err);
}

static int feed(struct feeder *feeder, const InputCall *input, struct error *err)
{
	for (size_t done = 0; done < input->data.len; done += INPUT_PIECE) {
		const ProtobufCBinaryData piece = { MIN(input->data.len - done, INPUT_PIECE),
						    input->data.data + done };

		if (tell(feeder, INIT_REQUEST(INPUT, input, piece), err) < 0)
			return -1;
	}
	return input->end && end_input(feeder, err) < 0 ? -1 : await_taking(feeder, err);
}

static int take_turn(struct feeder *feeder, struct error *err)
{
	struct call *call = feeder->call;
	struct job *job;

	while (!is_first(feeder))
		if (call_wait(call, &call->instance->job_ended, NO_EVENT, NO_DEADLINE, err) < 0)
			return -1;
	if (!(job = find_running(call, err)))
		return -1;
	if (!job->command->takes_input && call->request->input->data.len == 0)
		return 0;
	if (!job->command->takes_input)
		return fail(
			err, ERR_INVALID_STATE,
			"this command's input was never open, or has been closed; start one in the "
			"background with its input open");
	if (job->intake.link < 0)
		job->intake = (struct intake){ lanes_attach(call->instance, job->stored,
							    ATTACH__ROLE__WRITER, 0, NULL) };
	if (job->intake.link < 0)
		return fail(err, ERR_UNAVAILABLE, "cannot pass on the input: %m; try again");
	feeder->intake = (struct intake){ take_fd(&job->intake.link), job->intake.unanswered };
	return feed(feeder, call->request->input, err);
}

static int queue(struct call *call, struct error *err)
{
	struct feeder feeder = { call, call->request->input->command, { -1 } };
	struct job *job;
	int result;

	TAILQ_INSERT_TAIL(&feeders, &feeder, link);
	result = take_turn(&feeder, err);
	TAILQ_REMOVE(&feeders, &feeder, link);
	job = jobs_find(call->instance, feeder.command);
	if (job && feeder.intake.link >= 0)
		job->intake = feeder.intake;
	else
		close_owned(&feeder.intake.link);
	fiber_wake(&call->instance->job_ended);
	return result;
}

/* Not each key is recorded, but whoever types into another's command is. */
static int record_stranger(struct call *call, struct job *job, struct error *err)
{
	const struct identity identity = identity_of(call);
	char shown[IDENTITY_TEXT];

	if (streq(identity_show(&identity, shown), job->fed_by) ||
	    (streq(call->entry.token, job->stored->token) && call->entry.uid == job->stored->uid))
		return 0;
	if (audit_intend(call, err) < 0)
		return -1;
	(void)stpcpy(job->fed_by, shown);
	return 0;
}

int call_input(struct call *call, struct error *err)
{
	const InputCall *input = call->request->input;
	struct job *job = find_running(call, err);

	call->entry.command = input->command;
	if (!job)
		return -1;
	if (call->instance->view->state == PAUSED)
		return fail(err, ERR_INVALID_STATE, "sandbox %s is paused; resume it first",
			    call->instance->view->id);
	if (job->orphaned)
		return fail(err, ERR_UNAVAILABLE,
			    "the sandbox's keeper has not answered yet; try again");
	if (input->window && !(job->command->terminal && job->command->background))
		return fail(err, ERR_INVALID_ARGUMENT,
			    "only a background command with a terminal has a window to resize");
	if (jobs_check_window(input->window, err) < 0 || record_stranger(call, job, err) < 0)
		return -1;
	if (input->window)
		jobs_resize(job, input->window);
	if ((input->data.len > 0 || input->end) && queue(call, err) < 0)
		return -1;
	if (!call->intent)
		call->entry.operation = NULL;
	return 0;
}
