/* Rules that a tenant lays over a spec's network. Pure functions. */
#pragma once

#include "common/error.h"
#include "proto/api.pb-c.h"

#define NARROWING_MAX_RULES 1000
#define NARROWING_MAX_PIECES 4096 /* Into which exceptions may cut the denied ranges. */

/*
 * Turns what a tenant wrote into packed Rules for the broker, which the caller frees. They are
 * empty only if exceptions leave nothing denied.
 * `spec` is NULL for a spec with no network. Fails with ERR_INVALID_ARGUMENT for a rule that is
 * malformed, and ERR_DENIED for one that asks for what the spec does not allow.
 */
int narrowing_compile(const NetworkRules *written, const Rules *spec, ProtobufCBinaryData *ret,
		      struct error *err) must_check;

/* Compiled rules as they would be written. Free it as a message. NULL for want of memory. */
NetworkRules *narrowing_describe(const Rules *rules) must_check;
