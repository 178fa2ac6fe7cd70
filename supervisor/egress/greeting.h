/* The name that a client's first bytes ask for: a TLS ClientHello's, or an HTTP request's. Pure. */
#pragma once

#include "policy/verdict.h"

#define GREETING_MAX (64 * KIB)

enum greeting {
	/* Not decided yet: call again, with all the bytes so far, when there are more. */
	GREETING_UNLIKELY, /* Probably another protocol, so pass these bytes on meanwhile. */
	GREETING_POSSIBLE, /* Too short to tell. Hold them, but only for a moment. */
	GREETING_PARTIAL,  /* TLS or HTTP. Hold them. */

	/* Decided: no further byte changes these, and GREETING_MAX bytes always give one of them.
	 */
	GREETING_OTHER,	    /* Neither protocol. */
	GREETING_NAMED,	    /* *ret is the host. */
	GREETING_NAMELESS,  /* With no server name, or no Host. */
	GREETING_MALFORMED, /* Or ambiguous, or too long. */
};

enum greeting greeting_read(const uint8_t *bytes, size_t size, struct host *ret) must_check;
