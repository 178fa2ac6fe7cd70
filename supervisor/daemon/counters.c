#include "supervisor/daemon/counters.h"

#include <search.h>
#include <sys/param.h>

#define ENDED(reason) "cubby_commands_total", "reason=\"" reason "\""
#define EVENT(name) "cubby_sandbox_events_total", "event=\"" name "\""
#define DECIDED(kind, outcome) \
	"cubby_network_decisions_total", "kind=\"" kind "\",outcome=\"" outcome "\""

struct counters counters;

const struct counted_kind counted_kinds[COUNTED_KINDS] = {
	{ "exit", "exited", ENDED("exited") },
	{ "exit", "signaled", ENDED("signaled") },
	{ "exit", "timeout", ENDED("timeout") },
	{ "exit", "out_of_memory", ENDED("out_of_memory") },
	{ "exit", "lost", ENDED("lost") },
	{ "exit", NULL, ENDED("other") },
	{ "create", "ok", EVENT("create") },
	{ "create", NULL, EVENT("create_failed") },
	{ "destroy", "ok", EVENT("destroy") },
	{ "expire", "ok", EVENT("expire") },
	{ "lose", "ok", EVENT("lose") },
	{ "connect", "ok", DECIDED("connect", "ok") },
	{ "connect", "denied", DECIDED("connect", "denied") },
	{ "connect", NULL, DECIDED("connect", "failed") },
	{ "resolve", "denied", DECIDED("resolve", "denied") },
	{ "send", "denied", DECIDED("send", "denied") },
	{ "destroy", "abandoned", EVENT("abandon") },
};

const unsigned counted_bounds_ms[COUNTED_BOUNDS] = {
	1, 5, 25, 100, 250, 1000, 5000, 30000, 300000
};

static void *by_tenant;

const char *counters_operation_name(size_t operation)
{
	const ProtobufCFieldDescriptor *field =
		protobuf_c_message_descriptor_get_field(&call__descriptor, (unsigned)operation);

	return field ? field->name : "unknown";
}

static int compare_names(const void *left, const void *right)
{
	return strcmp(left, right);
}

struct tenant_counters *counters_of(const char *tenant)
{
	struct tenant_counters **found = tfind(tenant, &by_tenant, compare_names), *made;

	if (found)
		return *found;
	made = strlen(tenant) <= NAME_MAX_LENGTH ? calloc(1, sizeof *made) : NULL;
	if (!made)
		return NULL;
	(void)stpcpy(made->tenant, tenant);
	if (!tsearch(made, &by_tenant, compare_names)) {
		free(made);
		return NULL;
	}
	made->next = counters.tenants;
	return counters.tenants = made;
}

void counters_add_call(const struct call *call, const struct error *err, int64_t began_ns)
{
	const size_t number = call->request->operation_case;
	const size_t operation = number < COUNTED_OPERATIONS ? number : 0;
	const uint64_t took_ns = (uint64_t)(clock_ns(CLOCK_MONOTONIC) - began_ns);
	/* The caller's, and not the sandbox's: root's calls are none of a tenant's business. */
	struct tenant_counters *own = counters_of(call->grants ? call->grants->tenant : "");
	struct latency *latency = &counters.latencies[operation];
	size_t bound = 0;

	while (bound < COUNTED_BOUNDS && took_ns > counted_bounds_ms[bound] * UINT64_C(1000000))
		bound++;
	latency->within[bound]++;
	latency->count++;
	latency->total_ns += took_ns;
	counters.faults += err && err->code == ERR_INTERNAL;
	if (own && !own->calls[operation])
		own->calls[operation] = calloc(COUNTED_OUTCOMES, sizeof(uint64_t));
	if (own && own->calls[operation])
		own->calls[operation][err ? err->code : COUNTED_OK]++;
}

/* `cubby run` can write any record it likes, so it is believed only about its commands. */
int counters_kind_of(const AuditRecord *record, uint64_t *ret_amount)
{
	const bool hearsay = streq(record->source, "caller");

	*ret_amount = hearsay ? 1 : MIN(MAX(record->count, 1), UINT32_MAX);
	if (hearsay && !streq(record->operation, "exit"))
		return -1;
	for (int i = 0; i < COUNTED_KINDS; i++)
		if (streq(record->operation, counted_kinds[i].operation) &&
		    (!counted_kinds[i].outcome || streq(record->outcome, counted_kinds[i].outcome)))
			return i;
	return -1;
}

void counters_add_record(const AuditRecord *record)
{
	uint64_t amount;
	const int kind = counters_kind_of(record, &amount);
	struct tenant_counters *own = kind < 0 ? NULL : counters_of(record->tenant);

	if (own)
		own->records[kind] += amount;
}
