/*
 * The operations of proto/api.proto. Each fills in call->answer and returns 0, or fails.
 * dispatch.c says which need a sandbox, and which are given it locked.
 */
#pragma once

#include "supervisor/daemon/instance.h"
#include "supervisor/daemon/shelf.h"

typedef int operation(struct call *call, struct error *err);

/* create.c, sharing.c */
operation call_create, call_attach, call_detach;

/* list.c, lifecycle.c */
operation call_list, call_inspect, call_stop, call_pause, call_reset, call_expire, call_destroy;

/* life.c */
operation call_extend, call_resume;

/* Resumes the call's sandbox if it is dozing. */
int life_rouse(struct call *call, struct error *err) must_check;

/* network.c */
operation call_network;

/* exec.c, history.c */
operation call_exec, call_commands, call_logs, call_wait_for, call_kill;

/* input.c */
operation call_input;

/* Fills in the `command` of a call that names one by its `pid`. */
int jobs_resolve_pid(struct call *call, struct error *err) must_check;

/* passes.c */
operation call_pass;

/* files.c, export.c */
operation call_put, call_get, call_list_files, call_stat, call_mkdir, call_move, call_remove,
	call_watch, call_export, call_export_stored;

/* templates.c */
operation call_add_template, call_templates, call_remove_template, call_own_template;

/* quiesce.c */
operation call_quiesce;

/* stored.c */
operation call_snapshot, call_list_stored, call_remove_stored;

/* credentials.c */
operation call_add_credential, call_credentials, call_remove_credential;

/* access.c */
operation call_add_token, call_tokens, call_remove_token, call_whoami, call_link;

/* ports.c */
operation call_connect;

/* approvals.c */
operation call_approvals, call_decide;

/* In tools.c. Applies the template's tool rules, before the sandbox is locked. It may wait. */
operation tools_admit;

/* tickets.c, gateway_switch.c */
operation call_redeem, call_gateway;

/* health.c, metrics.c */
operation call_health, call_metrics;

/* host.c, tenants.c, policy_view.c */
operation call_host, call_tenants, call_policy;

/* audit_query.c, usage_query.c */
operation call_audit, call_usage;

/* In dispatch.c. A call that may last for ever repeats it now and then. */
int dispatch_choose_tenant(struct call *call, struct error *err) must_check;

/* The same, for a call on a sandbox, which must still be the caller's. */
int dispatch_check_right(struct call *call, struct error *err) must_check;

/* In dispatch.c. Fails, for a call whose sandbox is not found. */
int dispatch_no_sandbox(const Call *request, struct error *err);

/* In dispatch.c. Whether it is UTF-8, has no control character, and is short enough. */
bool dispatch_text_ok(const char *text, size_t max_size);

/* In export.c, for destroy. The instance is locked, and stays frozen unless this fails. */
int export_before_destroy(struct call *call, const ExportCall *export, struct error *err)
	must_check;

static inline bool import_is_asked(const CreateCall *wanted)
{
	return wanted->import || *wanted->url;
}

/* In import.c, for create. The instance is locked. */
int import_workspace(struct call *call, struct error *err) must_check;

/* In templates.c. It holds OwnTemplates. */
extern const struct shelf templates_shelf;

/* In stored.c. Leaves the launcher's reply in `launcher`. A tenant of "" is every one. */
int stored_list(struct sandbox *launcher, const char *tenant, StoredKind kind, const char *id,
		struct error *err) must_check;

/* Checks the name, and puts it in the call's record. */
int stored_name_record(struct call *call, StoredName *name, struct error *err) must_check;

/* In sharing.c. The sandbox that `create` should answer with in place of a new one, or NULL. */
struct instance *sharing_find(const struct call *call);
int sharing_join(struct call *call, const CreateCall *wanted, struct error *err) must_check;

/* In idempotency.c, for create. The last returns 1 if the call's key has made no sandbox. */
int idempotency_check(const CreateCall *wanted, struct error *err) must_check;
int idempotency_hash(const struct call *call, char ret[SHA256_TEXT]) must_check;
int idempotency_repeat(struct call *call, struct error *err) must_check;
