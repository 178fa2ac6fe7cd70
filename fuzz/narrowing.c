/* A tenant's NetworkRules. What compiles can be described, and that compiles to the same. */
#include "policy/narrowing.h"
#include "policy/compiler/model.h"
#include "proto/frame.h"

#include <assert.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static const Rules *spec_rules(void)
{
	static const char text[] =
		"{version: 1, specs: {s: {network: {allow: ['*'], host_ports: [80],"
		"allow_cidrs: [10.0.0.0/9, 10.128.0.0/9, 'fd00::/8']}}}}";
	static Rules *rules;

	if (!rules) {
		auto_arena struct arena arena = { 0 };
		struct source source = { &arena, "policy", text, strlen(text) };
		ProtobufCBinaryData packed = model_read(&source)->networks[0]->rules;

		rules = rules__unpack(NULL, packed.len, packed.data);
	}
	return rules;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	auto_message NetworkRules *written = network_rules__unpack(NULL, size, data);
	auto_message NetworkRules *shown = NULL;
	auto_message Rules *rules = NULL;
	ProtobufCBinaryData first, second;
	struct error err;

	if (!written || narrowing_compile(written, spec_rules(), &first, &err) < 0)
		return 0;
	rules = rules__unpack(NULL, first.len, first.data);
	assert(rules && (first.len > 0 || written->n_except_cidrs > 0));
	if (first.len == 0 || rules->n_deny_cidrs > written->n_deny_cidrs) {
		free(first.data); /* As written out, the pieces may be too many. */
		return 0;
	}
	shown = narrowing_describe(rules);
	if (!shown || narrowing_compile(shown, spec_rules(), &second, &err) < 0)
		abort();
	assert(first.len == second.len && memcmp(first.data, second.data, first.len) == 0);
	free(first.data);
	free(second.data);
	return 0;
}
