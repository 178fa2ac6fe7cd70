/*
 * cubby-egress: one sandbox's only way out. It is one thread around one epoll set, and each of the
 * parts below keeps its own state. Everything that it reads is hostile, and everything is bounded.
 */
#pragma once

#include "policy/verdict.h"
#include "proto/egress.pb-c.h"
#include "proto/frame.h"
#include "supervisor/egress/endpoint.h"
#include "supervisor/egress/resolvers.h"

#include <sys/epoll.h>

/* Set before any part starts. The narrowing changes only between turns. */
extern struct broker {
	const Rules *rules;
	const Rules *narrowing; /* NULL for none. */
	const Uplink *uplink;
	uint64_t relayed[2];  /* Bytes sent and received, since the keeper was last told. */
	struct frame_fds fds; /* By EgressDescriptor. */
} broker;

#define BROKER_FD(name) (broker.fds.fd[EGRESS_DESCRIPTOR__##name])

static inline struct verdict broker_decide(const struct question *question)
{
	return verdict_decide_narrowed(broker.rules, broker.narrowing, question);
}

/* loop.c */

/* The first member of whatever owns a descriptor. It may get one stale event. */
struct watch {
	int fd;
	void (*ready)(struct watch *watch, uint32_t events);
};

int loop_open(void) must_check;
int loop_watch(struct watch *watch, uint32_t events) must_check;
void loop_unwatch(struct watch *watch);
void loop_turn(int64_t deadline);

static inline int64_t earlier(int64_t a, int64_t b)
{
	return a < b ? a : b;
}

/* keeper.c: the channel to the keeper. */
int keeper_open(const EgressSetup *setup) must_check;
void keeper_tell(const EgressEvent *event);
/* Gets the host's resolv.conf, if it has one. False if the keeper is ending, and does not answer.
 */
bool keeper_ask_resolvers(struct frame_fds *ret_file) must_check;
/* Returns once the keeper has recorded all that it was told. */
void keeper_catch_up(void);
/* Puts in force a narrowing that has come. */
void keeper_narrow(void);
void keeper_report_traffic(void);

/* host.c: the host's own network, as it is at this moment. */
int host_network_open(void) must_check;
bool host_owns(const struct address *address);
bool host_has_ipv6(void);

/* pins.c: which names the sandbox has resolved to which addresses. */
int pins_open(int memory) must_check;
void pins_add(const struct address *address, const char *name);
bool pins_has(const struct address *address, const char *name);
/* The names for an address, newest first, then NULL. *cursor starts at 0. */
const char *pins_next(const struct address *address, size_t *cursor);

/* journal.c: decisions, on their way to the audit trail. A reason with a failure is shown to the
 * caller. */
void journal_note(const char *operation, const char *outcome, const struct question *question,
		  const char *reason);
void journal_verdict(const char *operation, const struct question *question,
		     const struct verdict *verdict);
void journal_flush(void);

/* resolver.c: asking the host's resolvers. `status` is c-ares's. */
typedef void resolver_answer(void *context, int status, int timeouts, unsigned char *reply,
			     int size);
int resolver_open(struct error *err) must_check;
/* Follows the host's resolv.conf. It may cancel queries, so an answer must not call it. */
void resolver_refresh(void);
void resolver_ask(const char *name, int type, resolver_answer *answer, void *context);

/* nameserver.c: answering the sandbox. */
int nameserver_open(void) must_check;

/* flows.c: connections. */
int flows_open(void) must_check;
/* Takes no more. flows_drained() is true once all that the sandbox wrote has gone, or has stalled.
 */
void flows_drain(void);
bool flows_drained(void);
bool flows_exist(void);
/* Resets those that the rules no longer allow. */
void flows_review(void);

/* Each does what is due, and returns when it next needs a turn. */
int64_t keeper_tick(void);
int64_t journal_tick(void);
int64_t resolver_tick(void);
int64_t flows_tick(void);
