/* What the tests of names, addresses and verdicts share. None of them opens a socket. */
#pragma once

#include "policy/compiler/model.h"
#include "policy/verdict.h"

#undef fail /* cmocka has its own. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

static struct arena arena;

static inline int clear(void **state)
{
	(void)state;
	arena_done(&arena);
	return 0;
}

/* Below the bound, and the same on every run. */
static inline unsigned draw(unsigned bound)
{
	static unsigned seed = 1;

	return (unsigned)rand_r(&seed) % bound;
}

#define pick(array) ((array)[draw(ARRAY_LEN(array))])

static inline struct address address_of(const char *text)
{
	struct address address = { 0 };

	if (!address_parse(text, strlen(text), &address))
		fail_msg("%s is no address", text);
	return address;
}

/* The address before (-1) or after (1). */
static inline struct address beside(struct address address, int step)
{
	for (int i = 15; i >= 0; i--) {
		address.bytes[i] += step;
		if (address.bytes[i] != (step > 0 ? 0 : 0xff))
			break;
	}
	return address;
}

static inline void *allocate(void *unused, size_t size)
{
	(void)unused;
	return arena_alloc(&arena, size);
}

static inline void leave(void *unused, void *memory)
{
	(void)unused, (void)memory;
}

/* Compiles the keys of the network of spec s, which are on line 2, and any top-level ones. */
static inline Rules *rules_of(const char *network, const char *top)
{
	const char *text = arena_printf(&arena, "{version: 1, specs: {s: {network: {\n%s}}},\n%s}",
					network, top);
	struct source source = { &arena, "p", text, strlen(text) };
	const Policy *policy = model_read(&source);
	ProtobufCBinaryData packed = { 0 };

	source_print_problems(&source, stderr);
	assert_non_null(policy);
	if (policy && policy->n_networks > 0)
		packed = policy->networks[0]->rules;
	return rules__unpack(&(ProtobufCAllocator){ allocate, leave }, packed.len, packed.data);
}
