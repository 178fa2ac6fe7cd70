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
};

#define SANDBOX_NONE                     \
	{                                \
		.keeper = -1, .init = -1 \
	}
#define auto_sandbox __attribute__((cleanup(sandbox_done)))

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

/* Returns the channel to a files worker. */
int sandbox_open_files(const struct sandbox *sandbox, bool writing, struct error *err) must_check;

/* Adds to the audit trail. Once this returns, the keeper writes it even if the caller dies. */
int sandbox_note(const struct sandbox *sandbox, AuditRecord *entry, struct error *err);

int sandbox_finish(struct sandbox *sandbox, bool keep, struct error *err) must_check;
void sandbox_done(struct sandbox *sandbox);
