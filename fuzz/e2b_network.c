/* E2B's network options in JSON, as far as the rules for the broker. */
#include "policy/narrowing.h"
#include "supervisor/gateway/e2b/network.h"

#include <assert.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct error err;
	auto_json json_t *value = decode_parse((const char *)data, size, &err);
	auto_message E2bNetwork *network =
		value ? decode_message(&e2b_network__descriptor, value, &err) : NULL;
	auto_message NetworkRules *written = NULL;
	NameRule any = NAME_RULE__INIT, *allow = &any;
	Rules spec = RULES__INIT;
	ProtobufCBinaryData packed;

	any.kind = NAME_RULE__KIND__ANY;
	spec.allow = &allow;
	spec.n_allow = 1;
	if (!network || e2b_network_rules(network, true, &written, &err) < 0 || !written ||
	    narrowing_compile(written, &spec, &packed, &err) < 0)
		return 0;
	assert(packed.len > 0 || network->n_allowout > 0);
	free(packed.data);
	return 0;
}
