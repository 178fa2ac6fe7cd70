/* Joining a client's connection to one that cubbyd has made to a sandbox's port. */
#pragma once

#include "supervisor/dialogue.h"

struct bridge_end {
	int socket;
	const char *early; /* What had been read from it already. */
	size_t early_size;
};

/*
 * Copies both ways, and returns -1 if either connection broke. With `half_close` it passes on the
 * end of one direction and goes on with the other; without, that ends both. SIGPIPE must be
 * ignored.
 */
int bridge_run(struct bridge_end one, struct bridge_end other, bool half_close);

/* Reads on to the answer to `connect`, and returns its socket, which never blocks. */
int bridge_take_socket(struct dialogue *dialogue, struct error *err) must_check;

/* Ends that call in good order. Hanging up instead resets the connection. */
void bridge_finish(struct dialogue *dialogue);
