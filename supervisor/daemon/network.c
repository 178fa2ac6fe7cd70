/* `cubby network`. The broker applies the spec's rules as well, so nothing here can widen them. */
#include "supervisor/daemon/network.h"

#include "policy/narrowing.h"
#include "supervisor/daemon/audit.h"
#include "supervisor/daemon/calls.h"
#include "supervisor/daemon/store.h"

#define MAX_NARROWING (200 * KIB) /* What fits in one request to the keeper. */

static void swap(StoredSandbox *stored, NetworkRules **written, ProtobufCBinaryData *packed)
{
	NetworkRules *old_written = stored->narrowed;
	ProtobufCBinaryData old_packed = stored->narrowing;

	stored->narrowed = *written;
	stored->narrowing = *packed;
	*written = old_written;
	*packed = old_packed;
}

static void packed_done(ProtobufCBinaryData *packed)
{
	free(packed->data);
}

static Rules *unpack_spec(const StoredSandbox *stored)
{
	return rules__unpack(NULL, stored->rules.len, stored->rules.data);
}

/* The caller frees both results, after a failure too. */
static int compile(const StoredSandbox *stored, const NetworkRules *wanted,
		   NetworkRules **ret_written, ProtobufCBinaryData *ret_packed, struct error *err)
{
	auto_message Rules *spec = unpack_spec(stored);

	if (!spec || !(*ret_written = message_copy(&wanted->base)))
		return no_memory(err);
	if (narrowing_compile(wanted, stored->rules.len ? spec : NULL, ret_packed, err) < 0)
		return -1;
	if (ret_packed->len > MAX_NARROWING)
		return fail(err, ERR_INVALID_ARGUMENT, "these rules take over 200 KiB; use fewer");
	return 0;
}

/* One from a warm pool has started already. */
int network_narrow_new(struct call *call, const NetworkRules *rules, struct error *err)
{
	struct instance *instance = call->instance;
	__attribute__((cleanup(packed_done))) ProtobufCBinaryData packed = { 0 };
	auto_message NetworkRules *written = NULL;

	if (!rules)
		return 0;
	if (compile(instance->stored, rules, &written, &packed, err) < 0)
		return -1;
	if (!*call->entry.tool) /* Otherwise the reason is the rule that asked. */
		call->entry.reason = "narrowed";
	swap(instance->stored, &written, &packed);
	return instance->sandbox.init >= 0 ? states_narrow(instance, err) : 0;
}

/* Stored first: whatever happens next, every later start and the next daemon apply it. */
static int change(struct call *call, struct error *err)
{
	const NetworkRules *wanted = call->request->network->rules;
	__attribute__((cleanup(packed_done))) ProtobufCBinaryData packed = { 0 };
	auto_locked struct instance *instance = instance_lock(call->instance, call, err);
	auto_message NetworkRules *written = NULL;

	if (!instance || instance_require_live(instance, err) < 0 ||
	    (wanted && compile(instance->stored, wanted, &written, &packed, err) < 0))
		return -1;
	instance->used_at = deadline_in(0); /* Only asking does not keep it from idling. */
	call->entry.reason = wanted ? "narrowed" : "the spec's rules";
	if (audit_intend(call, err) < 0)
		return -1;
	swap(instance->stored, &written, &packed);
	instance->stored->narrowing_unsent = true;
	if (instance_save(instance, err) < 0) {
		swap(instance->stored, &written, &packed);
		return -1;
	}
	return states_narrow(instance, err) < 0 ? -1 : store_flush(err);
}

int call_network(struct call *call, struct error *err)
{
	const NetworkCall *request = call->request->network;
	const StoredSandbox *stored = call->instance->stored;
	auto_message Rules *spec = unpack_spec(stored);
	auto_message NetworkRules *described = spec ? narrowing_describe(spec) : NULL;
	NetworkState state = NETWORK_STATE__INIT;

	if (!described)
		return no_memory(err);
	if (request->rules && request->reset)
		return fail(err, ERR_INVALID_ARGUMENT, "give new rules or reset them, not both");
	if (!request->rules && !request->reset)
		call->entry.operation = NULL;
	else if (change(call, err) < 0)
		return -1;
	state.spec = described;
	state.narrowed = stored->narrowed;
	call->answer.network = call_own(call, message_copy(&state.base));
	return call->answer.network ? 0 : no_memory(err);
}
