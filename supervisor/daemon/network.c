/* `cubby network`. The broker applies the spec's rules as well, so nothing here can widen them. */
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

/* Stored first: whatever happens next, every later start and the next daemon apply it. */
static int change(struct call *call, const Rules *spec, struct error *err)
{
	const NetworkRules *wanted = call->request->network->rules;
	__attribute__((cleanup(packed_done))) ProtobufCBinaryData packed = { 0 };
	auto_locked struct instance *instance = instance_lock(call->instance, call, err);
	auto_message NetworkRules *written = NULL;

	if (!instance || instance_require_live(instance, err) < 0 ||
	    (wanted && narrowing_compile(wanted, spec, &packed, err) < 0))
		return -1;
	if (packed.len > MAX_NARROWING)
		return fail(err, ERR_INVALID_ARGUMENT, "these rules take over 200 KiB; use fewer");
	if (wanted && !(written = message_copy(&wanted->base)))
		return no_memory(err);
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
	auto_message Rules *spec = rules__unpack(NULL, stored->rules.len, stored->rules.data);
	auto_message NetworkRules *described = spec ? narrowing_describe(spec) : NULL;
	NetworkState state = NETWORK_STATE__INIT;

	if (!described)
		return no_memory(err);
	if (request->rules && request->reset)
		return fail(err, ERR_INVALID_ARGUMENT, "give new rules or reset them, not both");
	if (!request->rules && !request->reset)
		call->entry.operation = NULL;
	else if (change(call, stored->rules.len ? spec : NULL, err) < 0)
		return -1;
	state.spec = described;
	state.narrowed = stored->narrowed;
	call->answer.network = call_own(call, message_copy(&state.base));
	return call->answer.network ? 0 : no_memory(err);
}
