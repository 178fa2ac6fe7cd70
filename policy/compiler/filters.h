/* Which system calls a sandbox may make. proto/policy.proto says when each filter is loaded. */
#pragma once

#include "common/error.h"
#include "policy/compiler/arena.h"
#include "proto/policy.pb-c.h"

/* For x86-64 or arm64, named as libseccomp does; SCMP_ARCH_NATIVE for this host. */
int filters_compile(struct arena *arena, uint32_t arch, Filters *ret, struct error *err) must_check;
