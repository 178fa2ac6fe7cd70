/* Connections to a sandbox's own loopback. */
#pragma once

#include "supervisor/daemon/instance.h"

/* ports.c */

/* Resets every connection, and ends its call. */
void ports_end(struct instance *instance);

/* ports_dial.c */

/* Whether it is what init was asked for: a TCP socket of that family, in another network. */
bool ports_socket_ok(int socket, int family, int own_socket);

/*
 * One attempt, which gives a full listener `wait_ms` to take it. Returns a connected socket, or -1
 * with *ret_cause: ECONNREFUSED, ETIMEDOUT for a listener that is full, or 0 with err.
 */
int ports_dial(struct instance *instance, uint16_t port, int64_t wait_ms, int *ret_cause,
	       struct error *err) must_check;

/* ports_tally.c */

/* Writes the call's record now, or counts it with others that are the same. */
void ports_record(struct call *call, const char *outcome);
