/*
 * The audit trail: for each tenant a file of framed AuditRecord messages, and the one before it,
 * in a folder that only root can reach, and lend to cubbyd for reading. A tenant that floods its
 * own trail cannot push out another's.
 */
#include "launcher/launcher.h"

#include <sys/file.h>

#define AUDIT_VERSION 1
#define MAX_LOG (32 * MIB)
#define HEADROOM (64 * KIB) /* Reserved ahead, for running sandboxes on a host that fills up. */

static int open_log(int dir, const char *tenant, struct stat *ret_status)
{
	auto_free char *name = must_format("%s.log", tenant);
	auto_free char *older = must_format("%s.old", tenant);
	auto_close int log = fs_open_beneath(dir, name, O_WRONLY | O_APPEND | O_CREAT, 0644);

	if (log < 0 || fstat(log, ret_status) < 0)
		return -1;
	if ((uint64_t)ret_status->st_size < MAX_LOG)
		return take_fd(&log);
	return renameat(dir, name, dir, older) < 0 ? -1 : open_log(dir, tenant, ret_status);
}

/* `source` is whose word the entry is. Who, where and when are never taken from another. */
int audit_append(const struct sandbox *sandbox, AuditRecord entry, const char *source)
{
	auto_close int log = -1;
	auto_free uint8_t *frame = NULL;
	struct stat status;
	size_t size = 0;
	int result = -1;

	if (!*sandbox->record.tenant)
		return 0; /* A warm sandbox has done nothing yet. */
	entry.base.n_unknown_fields = 0;
	entry.version = AUDIT_VERSION;
	entry.time_ns = clock_ns(CLOCK_REALTIME);
	entry.tenant = sandbox->record.tenant;
	entry.uid = sandbox->caller.uid;
	entry.sandbox = sandbox->record.id;
	entry.source = (char *)source;
	frame = frame_pack(&entry.base, &size);
	/* Not the trail's own folder: cubbyd could hold that lock, and so stop every keeper. */
	if (frame && flock(sandbox->volumes, LOCK_EX) == 0)
		log = open_log(sandbox->audit, entry.tenant, &status);
	if (log >= 0) {
		if ((uint64_t)status.st_blocks * 512 < (uint64_t)status.st_size + HEADROOM)
			(void)fallocate(log, FALLOC_FL_KEEP_SIZE, status.st_size, 2 * HEADROOM);
		result = fs_write_all(log, frame, size);
		/* Half a frame would hide all that follows it. */
		if (result < 0)
			(void)!ftruncate(log, status.st_size);
	}
	(void)flock(sandbox->volumes, LOCK_UN);
	return result;
}

/* A sandbox that cannot be recorded does not start. */
void audit_create(const struct sandbox *sandbox)
{
	const struct plan *plan = &sandbox->plan;
	char *targets[ARRAY_LEN(plan->shares)], *workspaces[MAX_WORKSPACES];
	AuditRecord entry = AUDIT_RECORD__INIT;

	for (; entry.n_mounts < plan->n_shares; entry.n_mounts++)
		targets[entry.n_mounts] = plan->shares[entry.n_mounts].target;
	for (; entry.n_workspaces < plan->n_named; entry.n_workspaces++)
		workspaces[entry.n_workspaces] = (char *)plan->named[entry.n_workspaces].name;
	entry.workspaces = workspaces;
	entry.mounts = targets;
	entry.operation = "create";
	entry.outcome = "ok";
	entry.template_ = plan->template->name;
	entry.spec = plan->spec->name;
	entry.environment = plan->environment->name;
	must(audit_append(sandbox, entry, "launcher"), "write the audit trail");
}

/* cubbyd records its own, with the user who asked. */
void audit_removal(const struct sandbox *sandbox, const StoredName *name)
{
	AuditRecord entry = AUDIT_RECORD__INIT;
	char *id = name->id;

	entry.operation = must_format("remove_%s", store_word(name->kind));
	entry.outcome = "ok";
	entry.snapshot = name->kind == SNAPSHOT ? id : "";
	entry.workspaces = &id;
	entry.n_workspaces = name->kind != SNAPSHOT;
	if (sandbox->caller.uid == 0 || !sandbox->plan.trusted)
		(void)audit_append(sandbox, entry, "launcher");
}

/* For what has happened whether or not it can be recorded. */
void audit_event(const struct sandbox *sandbox, const char *operation, const char *outcome)
{
	AuditRecord entry = AUDIT_RECORD__INIT;

	entry.operation = (char *)operation;
	entry.outcome = (char *)outcome;
	(void)audit_append(sandbox, entry, "launcher");
}
