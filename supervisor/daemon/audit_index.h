/*
 * Finding audit records by any mix of tenant, sandbox, agent, operation and outcome.
 *
 * An SQL index for each would cost every call a page for each, and still not serve two filters at
 * once. So each full block of ids gets one row, in the background, with a few bytes of hashes for
 * each record. A search reads those rows, and then only the records that may match.
 */
#pragma once

#include "proto/api.pb-c.h"
#include "supervisor/daemon/store.h"

#define AUDIT_MAX_CHOICES 32 /* In a list of operations or outcomes. */

struct audit_filter {
	const char *tenant, *sandbox, *agent; /* Empty for all. */
	const AuditCall *wanted;
};

struct audit_span {
	int64_t low, high; /* Ids, both included. */
};

/*
 * In fiber_offload(). Visits parts of `span` in order, until `visit` says to stop. They hold every
 * record that matches, and may hold others.
 */
typedef bool audit_visitor(void *context, struct audit_span part);
void audit_index_search(struct reader *reader, const struct audit_filter *filter,
			struct audit_span span, bool backward, audit_visitor *visit, void *context);

/* Only one fiber calls these two. The first adds the blocks that are missing. */
void audit_index_update(void);

/* After records of these times have gone. */
void audit_index_forget(int64_t from_ns, int64_t to_ns);
