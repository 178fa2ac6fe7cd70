/* A sandbox as its unprivileged owner sees it: a keeper to ask, and an init to give a command. */
#pragma once

#include "proto/frame.h"
#include "proto/launcher.pb-c.h"

struct sandbox {
	int keeper; /* Closing this ends the sandbox. */
	int init;
	Reply *reply;
	const SandboxInfo *info; /* Part of reply. */
	Reply *farewell;	 /* After sandbox_finish(). */
	int64_t patience_ms;	 /* For each reply. 0 for no limit. */
};

#define SANDBOX_NONE                     \
	{                                \
		.keeper = -1, .init = -1 \
	}
#define auto_sandbox __attribute__((cleanup(sandbox_done)))

/*
 * Starts a launcher with this first request, and leaves its answer in sandbox->reply. The reply's
 * descriptors go to ret_fds, or if that is NULL the first to sandbox->init. A refusal is left there
 * only if it has `needs_daemon`.
 */
int sandbox_launch(struct sandbox *sandbox, const char *tenant, Request *request,
		   const struct frame_fds *fds, struct frame_fds *ret_fds, struct error *err)
	must_check;

/* Becomes the caller of a lasting sandbox's keeper. ERR_NOT_FOUND if it has none. */
int sandbox_adopt(struct sandbox *sandbox, const char *id, struct error *err) must_check;

/*
 * Returns the keeper's reply, with its descriptor in *ret_fd if that is not NULL. If there was no
 * reply at all, the socket has been shut down.
 */
Reply *sandbox_ask(const struct sandbox *sandbox, const Request *request, int *ret_fd,
		   struct error *err) must_check;

/* `tenant` is "" for the caller's own. `loans` holds a folder for each of create->loans. */
int sandbox_create(struct sandbox *sandbox, const char *tenant, Create *create,
		   const struct frame_fds *loans, struct error *err) must_check;

/* Opens a kept workspace, which has no init. */
int sandbox_reopen(struct sandbox *sandbox, const char *tenant, const char *id, struct error *err)
	must_check;

/* Asks what the tenant was granted: the answer is sandbox->reply->grants. */
int sandbox_describe(struct sandbox *sandbox, const char *tenant, struct error *err) must_check;

/* Asks for a template's network: the answer is sandbox->reply->rules and sandbox->info->spec. */
int sandbox_explain(struct sandbox *sandbox, const char *tenant, const char *template,
		    struct error *err) must_check;

/* Lends folders to a sandbox that cubbyd will create: returns the grant for sandbox->reply->loans.
 */
int sandbox_lend(struct sandbox *sandbox, const char *tenant, Loan **loans,
		 const struct frame_fds *folders, struct error *err) must_check;

/* Returns the channel to a files worker. */
int sandbox_open_files(const struct sandbox *sandbox, bool writing, struct error *err) must_check;

/* Returns the channel to a cubby-fetch. */
int sandbox_open_fetch(const struct sandbox *sandbox, struct error *err) must_check;

/* Adds to the audit trail. Once this returns, the keeper writes it even if the caller dies. */
int sandbox_note(const struct sandbox *sandbox, AuditRecord *entry, struct error *err);

int sandbox_finish(struct sandbox *sandbox, bool keep, struct error *err) must_check;
void sandbox_done(struct sandbox *sandbox);
