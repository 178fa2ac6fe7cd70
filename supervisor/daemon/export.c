/* An export goes to a spool file while the sandbox is frozen, and to the client only after. */
#include "common/paths.h"
#include "supervisor/daemon/audit.h"
#include "supervisor/daemon/calls.h"
#include "supervisor/daemon/lines.h"
#include "supervisor/sandbox/stored.h"

#include <fcntl.h>
#include <stdio.h>

/* At once, since each takes room on the host's disk: of a sandbox, or of what a tenant stores. */
#define MAX_EXPORTS 4
#define LEASE_MS (4 * 60 * 60 * 1000)
#define PIECE MIB

static void thaw(struct instance *instance)
{
	struct error ignored; /* A keeper that does not answer thaws when it is hung up on. */

	if (instance->view->state != PAUSED)
		(void)!states_freeze(instance, false, 0, &ignored);
}

/* A process that waits for a bucket cannot be frozen, and that must not hold up a destroy. */
static int hold_still(const struct call *call, struct error *err)
{
	struct instance *instance = call->instance;

	if (instance->view->state == PAUSED || states_freeze(instance, false, LEASE_MS, err) == 0)
		return 0;
	return call->request->operation_case == CALL__OPERATION_DESTROY &&
			       instance->view->n_buckets > 0
		       ? states_stop(instance, err)
		       : -1;
}

/* Needs the lock, and leaves the sandbox frozen even if it fails. */
static int pack(struct call *call, const ExportCall *export, int *ret_spool, struct error *err)
{
	struct instance *instance = call->instance;
	auto_line struct line line = NO_LINE;
	FilesPack pack = FILES_PACK__INIT;
	FilesRequest *request = FILES_REQUEST(PACK, pack, &pack);
	const FilesDone *done;

	if ((unsigned)export->format > FILES_FORMAT__FILES_FORMAT_ZIP ||
	    strlen(export->path) >= PATH_MAX)
		return fail(err, ERR_INVALID_ARGUMENT,
			    "there is no such format, or the path is too long");
	call->entry.path = *export->path ? export->path : ".";
	*ret_spool = open(DAEMON_DIR, O_WRONLY | O_TMPFILE | O_CLOEXEC, 0600);
	if (*ret_spool < 0)
		return fail(err, ERR_LIMIT_REACHED,
			    "the host has no room for an export (%m); try again later");
	pack.format = export->format;
	pack.subpath = export->path;
	request->excludes = export->excludes;
	request->n_excludes = export->n_excludes;
	request->can_ask = true;
	if (lines_take(instance, false, &line, err) < 0)
		return -1;
	line.approved = call->approved;
	if (hold_still(call, err) < 0 || lines_send(&line, request, *ret_spool, err) < 0 ||
	    !(done = lines_await(call, &line, err)))
		return -1;
	call->entry.size = done->size;
	return 0;
}

struct piece {
	int fd;
	uint8_t *data;
	ssize_t size;
};

static void read_piece(void *context)
{
	struct piece *piece = context;

	piece->size = read(piece->fd, piece->data, PIECE);
}

static int send_pieces(struct call *call, int archive, struct error *err)
{
	auto_free uint8_t *data = malloc(PIECE);
	struct piece piece = { archive, data };
	Answer answer = ANSWER__INIT;

	while (data) {
		fiber_offload(read_piece, &piece);
		if (piece.size <= 0)
			return piece.size == 0 ? 0
					       : fail(err, ERR_UNAVAILABLE,
						      "cannot read the export back; try again");
		answer.data = (ProtobufCBinaryData){ (size_t)piece.size, data };
		if (call_send(call, &answer, NULL, err) < 0)
			return -1;
	}
	return no_memory(err);
}

static int deliver(struct call *call, int spool, bool ask_if_stored, struct error *err)
{
	const bool by_descriptor = call->request->descriptors;
	auto_close int archive = -1;
	Answer answer = ANSWER__INIT;
	char path[32];

	(void)snprintf(path, sizeof path, "/proc/self/fd/%d", spool);
	archive = open(path, O_RDONLY | O_CLOEXEC);
	if (archive < 0)
		return fail(err, ERR_UNAVAILABLE, "cannot read the export back: %m; try again");
	if (!by_descriptor && send_pieces(call, archive, err) < 0)
		return -1;
	answer.sandbox = call->instance ? instance_view(call->instance) : NULL;
	answer.stored = ask_if_stored;
	return call_send(call, &answer, &(struct frame_fds){ by_descriptor, { archive } }, err);
}

int call_export(struct call *call, struct error *err)
{
	auto_fiber_close int spool = -1;
	struct instance *locked = instance_lock(call->instance, call, err);
	int result;

	if (!locked)
		return -1;
	if (locked->exports++ < MAX_EXPORTS) {
		result = pack(call, call->request->export, &spool, err);
		thaw(locked);
	} else {
		result = fail(err, ERR_LIMIT_REACHED,
			      "%d exports of this sandbox are still being read; wait for one",
			      MAX_EXPORTS);
	}
	instance_unlock(&locked);
	if (result == 0) {
		audit_finish(call, "ok"); /* Before a byte leaves. */
		result = deliver(call, spool, false, err);
	}
	call->instance->exports--;
	return result;
}

int export_before_destroy(struct call *call, const ExportCall *export, struct error *err)
{
	auto_fiber_close int spool = -1;
	int result = pack(call, export, &spool, err);
	AuditRecord entry = call->entry;

	entry.operation = "export";
	entry.outcome = result < 0 ? (char *)error_name(err->code) : "ok";
	audit_record(&entry);
	call->entry.path = "";
	call->entry.size = 0;
	if (result == 0 && deliver(call, spool, true, err) == 0 &&
	    call_await_end(call, deadline_in(LEASE_MS / 4), err) == 0)
		return 0;
	thaw(call->instance);
	return -1;
}

struct stored_export {
	const char *tenant;
	LIST_ENTRY(stored_export) link;
};

static LIST_HEAD(, stored_export) stored_exports;

static size_t count_stored_exports(const char *tenant)
{
	const struct stored_export *export;
	size_t count = 0;

	LIST_FOREACH(export, &stored_exports, link)
		count += streq(export->tenant, tenant);
	return count;
}

/* While it is open it is like a sandbox that has expired, and that no other call can reach. */
static int pack_stored(struct call *call, const ExportStoredCall *wanted, int *ret_spool,
		       struct error *err)
{
	static const ExportCall whole = EXPORT_CALL__INIT;
	auto_instance struct instance *instance = instance_new();
	Sandbox view = SANDBOX__INIT;
	Spec spec = SPEC__INIT;
	struct error later;
	int result;

	if (!instance)
		return no_memory(err);
	view.state = EXPIRED;
	view.spec = &spec;
	instance->view = &view;
	if (sandbox_ask_stored(&instance->sandbox, call->grants->tenant,
			       REQUEST__OPERATION_OPEN_STORED, wanted->name->kind, wanted->name->id,
			       err) < 0)
		return -1;
	call->instance = instance;
	result = pack(call, wanted->export ? wanted->export : &whole, ret_spool, err);
	call->instance = NULL;
	lines_close(instance);
	(void)!sandbox_finish(&instance->sandbox, true, &later);
	return result;
}

int call_export_stored(struct call *call, struct error *err)
{
	struct stored_export export = { call->grants->tenant };
	auto_fiber_close int spool = -1;
	int result;

	if (stored_name_record(call, call->request->export_stored->name, err) < 0)
		return -1;
	if (count_stored_exports(export.tenant) >= MAX_EXPORTS)
		return fail(
			err, ERR_LIMIT_REACHED,
			"%d exports of your snapshots and workspaces are under way; wait for one",
			MAX_EXPORTS);
	LIST_INSERT_HEAD(&stored_exports, &export, link);
	result = pack_stored(call, call->request->export_stored, &spool, err);
	if (result == 0) {
		audit_finish(call, "ok");
		result = deliver(call, spool, false, err);
	}
	LIST_REMOVE(&export, link);
	return result;
}
