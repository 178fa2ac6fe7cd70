/* What /metrics counts as it happens. Every label is a tenant or one of a fixed list. */
#pragma once

#include "supervisor/daemon/client.h"

#define COUNTED_OPERATIONS 128 /* By their numbers in Call. 0 is for unknown ones. */
#define COUNTED_OUTCOMES (ERR_UNAVAILABLE + 2) /* Each error code, and then "ok". */
#define COUNTED_OK (COUNTED_OUTCOMES - 1)
#define COUNTED_BOUNDS 9
#define COUNTED_KINDS 17

/* A kind of audit record, and the series that counts it. A NULL outcome matches any. */
struct counted_kind {
	const char *operation, *outcome, *family, *labels;
};

struct tenant_counters {
	char tenant[NAME_MAX_LENGTH + 1]; /* Empty for callers that were not identified. */
	uint64_t records[COUNTED_KINDS];
	uint64_t *calls[COUNTED_OPERATIONS]; /* By outcome. NULL until one has been made. */
	struct tenant_counters *next;
};

struct latency {
	uint64_t within[COUNTED_BOUNDS + 1]; /* Each call is in one. The last has no bound. */
	uint64_t count, total_ns;
};

extern struct counters {
	struct tenant_counters *tenants;
	struct latency latencies[COUNTED_OPERATIONS];
	uint64_t faults, store_failures;
} counters;

extern const struct counted_kind counted_kinds[COUNTED_KINDS];
extern const unsigned counted_bounds_ms[COUNTED_BOUNDS];

const char *counters_operation_name(size_t operation);

/* NULL for want of memory. */
struct tenant_counters *counters_of(const char *tenant);

/* `err` is NULL if it succeeded. `began_ns` is by CLOCK_MONOTONIC. */
void counters_add_call(const struct call *call, const struct error *err, int64_t began_ns);

/* The record's kind, or -1 if it is not counted. */
int counters_kind_of(const AuditRecord *record, uint64_t *ret_amount);
void counters_add_record(const AuditRecord *record);
