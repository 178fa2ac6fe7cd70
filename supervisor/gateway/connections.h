/*
 * Clients' connections, and how long each may keep the gateway waiting. libmicrohttpd's own
 * time-out starts again with every byte, and counts the time that a handler takes.
 */
#pragma once

#include "common/base.h"

#include <stdatomic.h>
#include <sys/queue.h>
#include <ucontext.h>

#define MAX_CONNECTIONS 2048
#define CLOSING_CONNECTIONS 256 /* Room beside those, for the ones that are being cut. */

struct connection {
	int socket;
	_Atomic int64_t deadline; /* NO_DEADLINE unless the gateway is waiting for the client. */
	_Atomic int64_t since;	  /* When it began to. */
	LIST_ENTRY(connection) link;
	_Atomic bool cut;

	/* Its handlers run on a stack of their own, so that they can wait for the library. */
	char *stack;
	ucontext_t handler, library;
};

/* When there are too many, it takes the place of the one that has been waited for longest. */
struct connection *connections_add(int socket) must_check;
void connections_remove(struct connection *connection);

/* The gateway now waits for the client, for at most this long. */
void connections_await(struct connection *connection, int64_t patience_ms);

/* Has the next switch to `handler` call `run`, and switch back when that returns. */
void connections_prepare(struct connection *connection, void (*run)(void));

void connections_cut_overdue(void);
