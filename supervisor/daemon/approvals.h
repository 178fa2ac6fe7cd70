/* The calls that wait for an approver. */
#pragma once

#include "policy/tool_rules.h"
#include "supervisor/daemon/identity.h"
#include "supervisor/daemon/instance.h"

#define APPROVAL_ID_LENGTH 16
#define APPROVAL_MAX_REASON 500
#define APPROVAL_MAX_CONTENT (64 * KIB)

struct hold {
	struct call *call; /* NULL until it has a place. */
	Approval approval; /* Approvers see it once it has an id. */
	struct identity asker;
	uint64_t number, memory, spooled;
	int64_t intent;
	bool was_live, decided, allowed;
	char tenant[NAME_MAX_LENGTH + 1], reason[APPROVAL_MAX_REASON + 1];
	struct waiters waiters;
	TAILQ_ENTRY(hold) link;
};

#define HOLD_INIT                          \
	{                                  \
		.approval = APPROVAL__INIT \
	}
#define auto_hold __attribute__((cleanup(approvals_release)))

/* Takes one of the places that a sandbox and a tenant have for waiting calls. */
int approvals_reserve(struct hold *hold, struct call *call, struct error *err) must_check;
void approvals_release(struct hold *hold);

/* Gives the tenant of each call that an approver could decide now. `visit` must not wait. */
void approvals_each(void (*visit)(void *context, const char *tenant), void *context);

/* Counts bytes that are about to go to a spool file. */
int approvals_charge(struct hold *hold, uint64_t size, struct error *err) must_check;

/* Fails once the sandbox has been destroyed or has expired, or the caller has lost its right. */
int approvals_check(struct hold *hold, struct error *err) must_check;

/* Puts hold->approval, with what is particular to the call filled in. Fails unless it is allowed.
 */
int approvals_await(struct hold *hold, const Template *template, struct ruling ruling,
		    struct error *err) must_check;

/*
 * In spool.c. Takes in the rest of a put, if it has more, and describes the whole for the approver.
 * The rest is then the call's only descriptor.
 */
int spool_put(struct hold *hold, uint8_t start[APPROVAL_MAX_CONTENT], struct error *err) must_check;
