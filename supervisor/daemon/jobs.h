/* Commands in a long-lived sandbox. A job is one that cubbyd is following. */
#pragma once

#include "proto/init.pb-c.h"
#include "supervisor/daemon/identity.h"
#include "supervisor/daemon/instance.h"
#include "supervisor/sandbox/variables.h"

#include <event2/buffer.h>

#define MAX_INIT_EVENT (64 * KIB)
#define JOB_EXIT_TIMEOUT 124
#define INPUT_PIECE (32 * KIB) /* The kernel takes this much whole or not at all. */

/* The link by which `input` calls reach a command. */
struct intake {
	int link;
	unsigned unanswered; /* Pings, each of which follows a call's input. */
};

struct job {
	struct instance *instance;
	StoredCommand *stored;
	Command *command; /* Part of that. */

	struct lane lane;
	bool orphaned;	/* It is the last daemon's, and has no link yet. */
	unsigned start; /* Which of the sandbox's starts it belongs to. */
	bool sending;	/* The link is in the middle of a long frame. */
	bool started, killed, pinged, reusable;
	int64_t quiet_until;
	struct waiters follower; /* Woken when that is brought forward. */
	unsigned readers;	 /* Of its logs. */
	struct evbuffer *output; /* Frames of Output, to be stored when it ends. */
	bool followed;		 /* Its starter hears its output, so none is stored. */
	struct intake intake;
	char fed_by[IDENTITY_TEXT]; /* The last to give it input, besides its starter. */
	struct error failure;	    /* If it could not start. */
	LIST_ENTRY(job) link;
};

/* lanes.c */

/* Needs the lock, and a running sandbox. */
int lanes_take(struct instance *instance, struct lane *ret, struct error *err) must_check;
void lanes_give_back(struct instance *instance, struct lane *lane);

/* Has one ready for the next command. */
void lanes_prepare(struct instance *instance);
void lanes_close(struct instance *instance);

/* Returns another link to a command's lane, on which `first`, if it is not NULL, is waiting. */
int lanes_attach(const struct instance *instance, const StoredCommand *stored, Attach__Role role,
		 uint64_t offset, const InitRequest *first) must_check;

/* Sends a short request without ever waiting. */
int lanes_tell(int link, const InitRequest *request);

#define INIT_REQUEST(name, field, value)                                             \
	(&(InitRequest){ .base = PROTOBUF_C_MESSAGE_INIT(&init_request__descriptor), \
			 .operation_case = INIT_REQUEST__OPERATION_##name,           \
			 .field = (value) })

/* jobs.c */

/* Takes `stored`. The job holds the busy slot, if it is in the foreground, until it ends. */
struct job *jobs_new(struct instance *instance, StoredCommand *stored) must_check;
void jobs_free(struct job *job);
struct job *jobs_find(const struct instance *instance, uint64_t id);

/* Part of a transaction. */
void jobs_store(const struct job *job);

void jobs_set_exit(struct job *job, const Exit *told);

/* Leaves it to a fiber of its own, which stores its end just after the client has been told. */
void jobs_finish(struct job *job);

/* Makes a followed command an ordinary background one, whose lane keeps its output. */
void jobs_unfollow(struct job *job);

void jobs_signal(struct job *job, uint32_t number);
void jobs_resize(const struct job *job, const WindowSize *window);
void jobs_kill_all(struct instance *instance);
void jobs_await_all(struct instance *instance);

/* Those that the database says are running. They are adopted once the sandbox's state is known. */
int jobs_load(struct instance *instance, struct error *err) must_check;
void jobs_adopt(struct instance *instance);

/* hearing.c */

/*
 * Deals with what the lane has to say, or with its silence if `readable` is false. Returns an event
 * for the caller to pass on, or NULL. Once the command has ended, job->command->exit is set.
 */
InitEvent *jobs_hear(struct job *job, bool readable, struct frame_fds *ret_fds) must_check;

/* Starts the wait for the lane's next word afresh. */
void jobs_expect(struct job *job);

/* Ends it with no word of how. */
void jobs_lose(struct job *job);

/* exec.c */

int jobs_check_variables(char *const *given, size_t count, struct error *err) must_check;

int jobs_check_window(const WindowSize *window, struct error *err) must_check;
bool jobs_has_terminal(const Exec *exec);

/* The sandbox's variables, and then these. */
int jobs_variables(const struct instance *instance, char *const *given, size_t count,
		   struct variables *ret, struct error *err) must_check;

/* A job for `exec`, with the agent and user of `entry`. NULL for want of memory. */
struct job *jobs_draft(struct instance *instance, const Exec *exec, const AuditRecord *entry,
		       bool app) must_check;

/* Gives it an id and a lane, and stores it with its record. Needs the lock, and a running sandbox.
 */
int jobs_enrol(struct job *job, AuditRecord *entry, struct error *err) must_check;

/* If this fails, hearing from the lane finds out why. */
void jobs_send(struct job *job, Exec exec, const struct variables *variables, bool framed);

/* company.c */

/* Stays with the command until it has ended or, if nobody follows it in the background, started. */
int jobs_accompany(struct call *call, struct job *job, struct error *err) must_check;

/* history.c */

/* Makes the command, as it is now, the call's last answer. */
int jobs_answer_with(struct call *call, uint64_t id, struct error *err) must_check;

/* It is no failure if the deadline passes. */
int jobs_await_end(struct call *call, uint64_t id, int64_t deadline, struct error *err) must_check;

/* Fails if the command ended because its sandbox was being destroyed. */
int jobs_check_end(struct call *call, const Exit *exit, struct error *err) must_check;

/* Adds to the last answer what the network refused while the command ran. */
void jobs_add_refusals(struct call *call, const Command *command);
