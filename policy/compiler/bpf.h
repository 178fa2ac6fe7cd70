/* Turns tables of system call rules into one classic BPF program. */
#pragma once

#include "common/error.h"
#include "policy/compiler/arena.h"

#include <protobuf-c/protobuf-c.h>
#include <seccomp.h>

/* Tables end with an empty row. A call that the architecture lacks is passed over. */
struct bpf_rule {
	const char *calls; /* Names, with spaces between. */
	uint32_t action;
	struct scmp_arg_cmp when[3]; /* All must hold. */
};

/*
 * The first table with a matching rule decides. Within one, rules with different actions must not
 * overlap, because libseccomp gives them no order. Other architectures' calls kill the process.
 */
struct bpf_filter {
	const struct bpf_rule *tables[3]; /* At least one. */
	const struct bpf_rule *by_number; /* After those, if any: many calls, and no `when`. */
	uint32_t otherwise;
};

/* `arch` is one of libseccomp's SCMP_ARCH_ values. */
int bpf_compile(struct arena *arena, uint32_t arch, const struct bpf_filter *filter,
		ProtobufCBinaryData *ret, struct error *err) must_check;
