/* A connection to the socket, and the call that it carries. */
#pragma once

#include "proto/api.pb-c.h"
#include "supervisor/daemon/fiber.h"
#include "supervisor/daemon/message.h"
#include "supervisor/daemon/survey.h"
#include "supervisor/sandbox/exec.h"

#define CLIENT_PATIENCE_MS 30000 /* To finish sending a frame, or to make room for one. */
#define BATCH_SIZE (256 * KIB)	 /* What one answer carries of something long. */

struct client {
	int fd;
	struct caller caller;
	struct account *account; /* Its user's, or the one of all that were adopted. */
	struct account *tenant;	 /* During a call with a token, the one that pays instead. */
	struct survey *survey;	 /* Under which `grants` were chosen. */
	struct grants grants;
	char chosen[NAME_MAX_LENGTH + 1]; /* The tenant that was asked for then. */
	bool adopted;  /* It has no user: only a call's token says who is calling. */
	bool by_token; /* A token chose them. */
	bool sending, cut_off;
	bool gone, made_transient;
};

/* A frame from the client. Its memory counts against the user until it is done with. */
struct received {
	Call *call;
	struct frame_fds fds;
	struct account *account;
	size_t charged;
};

#define auto_received __attribute__((cleanup(client_received_done)))

struct call {
	struct client *client;
	const Call *request;
	struct frame_fds *fds;
	const Policy *policy;
	const struct grants *grants;
	struct token *token; /* NULL if the caller is a user. */
	LIST_ENTRY(call) bearer;
	bool admin; /* Root or its admin token, acting for no tenant in particular: it sees all. */
	struct instance *instance;
	bool in_use;			    /* It keeps the instance from idling. */
	const struct FilesRuling *approved; /* Where an approver let a file call land. */

	AuditRecord entry; /* Written before the last answer, if it has an operation. */
	int64_t intent;
	char hash[SHA256_TEXT]; /* For that record. */
	Answer answer;		/* The last one. */
	void *owned[4];		/* Messages that those two point into. */
};

/* Accepts connections for ever. */
_Noreturn void client_serve(int listener);

/* Serves a non-blocking socket on which only Call.token counts. Takes it, even on failure. */
void client_adopt(int fd);

/* In dispatch.c. Serves the call, down to its last answer. */
void dispatch_call(struct client *client, struct received *received);

/* Who it is comes from the kernel alone. */
int client_identify(struct client *client, struct error *err) must_check;

/* For the calls that have a token of this tenant's. NULL for want of memory. */
struct account *client_tenant_account(const char *tenant);

/* Counts the call, with its frame and those that follow, against that account. */
int client_bill(struct client *client, struct received *received, struct account *tenant,
		struct error *err) must_check;

/* Ends its call as if it had hung up. It still gets a last answer, and then is hung up on. */
void client_cut_off(struct client *client);

/* A failure leaves the client marked as gone. */
int client_receive(struct client *client, struct received *ret, struct error *err) must_check;
void client_received_done(struct received *received);
int client_send(struct client *client, const Answer *answer, const struct frame_fds *fds,
		struct error *err);

/* Sends an answer that is not the last. */
int call_send(struct call *call, Answer *answer, const struct frame_fds *fds, struct error *err)
	must_check;

/* Reads a frame that must be a chunk. */
const Chunk *call_receive(struct call *call, struct received *ret, struct error *err) must_check;

/* Waits for a chunk with `end`, passing over any others. */
int call_await_end(struct call *call, int64_t deadline, struct error *err) must_check;

/*
 * Like fiber_wait() on one descriptor, which may be -1, but fails if the client goes. It may return
 * 0 before the deadline. `call` may be NULL.
 */
int call_wait(struct call *call, struct waiters *waiters, struct pollfd event, int64_t deadline,
	      struct error *err) must_check;
#define NO_EVENT ((struct pollfd){ -1 })

/* Fails if the client has gone, even if it has left frames unread. */
int call_check_client(struct call *call, struct error *err) must_check;

/* Frees the message when the call has ended. Returns it. */
void *call_own(struct call *call, void *message);
