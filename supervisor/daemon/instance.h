/* A long-lived sandbox, as cubbyd holds it. */
#pragma once

#include "proto/state.pb-c.h"
#include "supervisor/daemon/client.h"
#include "supervisor/sandbox/sandbox.h"

#define STOPPED SANDBOX__STATE__STOPPED
#define RUNNING SANDBOX__STATE__RUNNING
#define PAUSED SANDBOX__STATE__PAUSED
#define EXPIRED SANDBOX__STATE__EXPIRED
#define LOST SANDBOX__STATE__LOST

#define NS_PER_MS INT64_C(1000000)

/* For how long init or a worker may be silent before it is asked, and then may take to answer. */
#define SILENCE_MS 5000

/* A link to a process of init's that runs one command at a time. */
struct lane {
	int link;
	uint64_t number;
};

struct worker {
	int channel, spare_line;
	unsigned generation, users;
};

/* The latest run of the template's app. */
struct app_run {
	uint64_t command;
	int64_t started_at;
	uint32_t exit_code;
	bool running, detached; /* The second: it ended well, and left processes. */
};

/* The connections to its ports. */
struct ports {
	LIST_HEAD(, port_call) calls;
	unsigned n_calls;
	struct waiters ended;
	struct lock asking; /* Init, for sockets. */
	LIST_HEAD(, port_tally) tallies;
};

struct instance {
	StoredSandbox *stored;
	Sandbox *view;		/* Part of that. Its spec and environment never change. */
	struct sandbox sandbox; /* The keeper's socket while there is one; init's while it runs. */
	unsigned references;
	bool gone;
	TAILQ_ENTRY(instance) link; /* In the registry, or a warm pool. */

	/* Held to speak to the keeper, and throughout any change of state. */
	struct lock lock;
	struct event *watch; /* For the death of init or the keeper. */
	bool unsure;	     /* What the keeper holds must be found out again. */
	bool untidy;	     /* A keeper died, and a launcher must clear up. */
	bool abandoned;	     /* It was never fully created or destroyed, or its creator went. */
	bool pooled;	     /* It has a row from its warm pool, and is not in the registry. */
	bool held;	     /* By the launcher, so that it outlives the daemon. */
	bool keys_stale;     /* Its keeper may have older credentials than the tenant. */
	bool copying;	     /* For a snapshot. Its keeper has stopped its files workers. */
	bool covered, frozen;
	const struct client *creator; /* Of a transient one, until that goes. */
	unsigned starts, exports;

	struct waiters tender;
	int64_t tender_due, used_at, measured_at, retry_at;
	unsigned users;
	uint64_t memory; /* When it was last measured. */
	uint64_t disk;	 /* For usage_last_disk(). */
	bool disk_known;
	struct samples *samples; /* NULL until it is measured. */

	LIST_HEAD(, job) jobs; /* Its commands, until their ends are stored. */
	struct waiters job_ended;
	unsigned n_jobs, n_foreground, n_apps;
	uint64_t last_command;
	struct lane lanes[2]; /* With no command, oldest first. */
	size_t n_lanes;
	struct worker workers[2];

	struct app_run app;
	struct ports ports;
};

TAILQ_HEAD(instances, instance);

/* instance.c */

struct instance *instance_new(void);
struct instance *instance_keep(struct instance *instance);
void instance_drop(struct instance **instance);
#define auto_instance __attribute__((cleanup(instance_drop)))

/* Makes it the call's, until the call ends. */
void instance_enter(struct instance *instance, struct call *call, bool uses);
void instance_leave(struct call *call);

/* Returns it locked, with its state checked against the keeper's; or NULL. `call` may be NULL. */
struct instance *instance_lock(struct instance *instance, struct call *call, struct error *err)
	must_check;
void instance_unlock(struct instance **locked);
#define auto_locked __attribute__((cleanup(instance_unlock)))

bool instance_is_live(const struct instance *instance);
int instance_require_live(const struct instance *instance, struct error *err) must_check;
int instance_require_free(const struct instance *instance, struct error *err) must_check;
Sandbox *instance_view(struct instance *instance);

/* The first is part of a transaction, and the second is one. */
void instance_store(const struct instance *instance);
int instance_save(const struct instance *instance, struct error *err);
int instance_erase(const char *id, struct error *err);

/* registry.c */

extern struct instances registry;

int registry_add(struct instance *instance, struct error *err) must_check;
void registry_remove(struct instance *instance);

/* By id or shared name, if the caller may see it. */
struct instance *registry_find(const struct call *call, const char *name);
struct instance *registry_by_id(const char *id);
bool registry_shows(const struct call *call, const struct instance *instance);

/* Has the transient sandboxes of a client that is going destroyed. */
void registry_abandon(const struct client *creator);

/* Calls `visit`, which may wait, on each that the caller may see. Stops if it fails. */
int registry_each(struct call *call, int (*visit)(struct call *, struct instance *, struct error *),
		  struct error *err) must_check;

/* keeping.c: all need the lock. */

#define KEEPER_REQUEST(name, field, value)                                  \
	(&(Request){ .base = PROTOBUF_C_MESSAGE_INIT(&request__descriptor), \
		     .tenant = "",                                          \
		     .operation_case = REQUEST__OPERATION_##name,           \
		     .field = (value) })

/* After a failure to reach a keeper: waits and says yes, if one may just be on its way out. */
struct keeping_tries {
	int64_t deadline, pause_ms;
};
bool keeping_try_again(struct keeping_tries *tries, const struct error *err);

/* Has a keeper for it, adopting or starting one. */
int keeping_connect(struct instance *instance, struct error *err) must_check;
void keeping_disconnect(struct instance *instance);

/* Catches up with any death of init or the keeper. */
int keeping_check(struct instance *instance, struct error *err) must_check;

/* The reply goes to *ret_reply, and its descriptor to *ret_fd. Either may be NULL. */
int keeping_ask(struct instance *instance, const Request *request, Reply **ret_reply, int *ret_fd,
		struct error *err) must_check;

/* states.c: all need the lock. */

int states_start(struct instance *instance, struct error *err) must_check;
int states_stop(struct instance *instance, struct error *err) must_check;
int states_reset(struct instance *instance, struct error *err) must_check;
int states_freeze(struct instance *instance, bool paused, uint32_t lease_ms, struct error *err)
	must_check;
int states_destroy(struct instance *instance, struct error *err) must_check;
int states_narrow(struct instance *instance, struct error *err) must_check;

/* `reason` is for its record, or NULL if a call has its own. */
int states_expire(struct instance *instance, const char *reason, struct error *err) must_check;

/* Records that it is in this state now, for whatever reason. */
void states_note(struct instance *instance, Sandbox__State state);

/* Has a launcher remove what is left of one that has no keeper. */
int states_discard(const char *id, struct error *err) must_check;

/* tender.c */

/* Gives it a fiber that does what falls due, for as long as it is in the registry. */
int tender_start(struct instance *instance) must_check;

/* After anything that may make something fall due sooner. */
void tender_notify(struct instance *instance);

/* adopt.c */

/* Takes over what the last daemon left. */
int adopt_all(struct error *err) must_check;

/* pool.c */

int pool_start(void) must_check;

/* A running sandbox that nobody has used, made under this survey; or NULL. */
struct instance *pool_take(const struct survey *survey, const char *template);

/* How many its pool should have, and has. */
unsigned pool_size(const Policy *policy, const Template *template);
unsigned pool_count(const Template *template);

/* When one turns out to be stale, so are the others. NULL is for every template. */
void pool_empty(const char *template);

/* create.c */

/* Has a launcher make it. Until it is held, it ends with its last reference. */
struct instance *create_instance(const char *tenant, Create *create, const struct frame_fds *grant,
				 struct error *err) must_check;

/* Gives it the settings that its keeper announced, and those that only the request has. */
int create_settings(struct instance *instance, const Create *create, struct error *err) must_check;
