/* The usage call. Only the sandboxes that it may show are measured for it. */
#include "supervisor/daemon/audit.h"
#include "supervisor/daemon/calls.h"
#include "supervisor/daemon/samples.h"
#include "supervisor/daemon/selection.h"
#include "supervisor/daemon/store.h"
#include "supervisor/daemon/tokens.h"
#include "supervisor/daemon/usage.h"

#include <sys/param.h>

#define BATCH 500
#define MAX_ONLY 100

#define LINES                                                                     \
	"SELECT sandbox, sum(run), sum(cpu), max(peak),"                          \
	" (SELECT disk FROM usage AS later WHERE later.tenant = usage.tenant AND" \
	" later.sandbox = usage.sandbox AND disk ORDER BY since DESC),"           \
	" total(sent), total(received), min(since) FROM usage WHERE tenant = ?1 AND "

struct row {
	char sandbox[NAME_MAX_LENGTH + 1];
	Usage usage;
};

struct listing {
	struct call *call;
	const UsageCall *wanted;
	uint64_t left;		     /* How many more sandboxes' lines may be sent. */
	struct sandbox launchers[2]; /* Their replies list what is stored, by kind. */
	struct reader reader;
	const char *tenant;
	char after[NAME_MAX_LENGTH + 1]; /* The next rows follow this sandbox's. */
	struct row rows[BATCH];
	size_t count;
};

static void listing_done(struct listing **listing)
{
	if (!*listing)
		return;
	store_reader_done(&(*listing)->reader);
	for (size_t kind = 0; kind < ARRAY_LEN((*listing)->launchers); kind++)
		sandbox_done(&(*listing)->launchers[kind]);
	free(*listing);
}

static int send_line(struct call *call, UsageLine *line, struct error *err)
{
	Answer answer = ANSWER__INIT;

	answer.usage = &line;
	answer.n_usage = 1;
	return call_send(call, &answer, NULL, err);
}

static int send_sandbox(struct call *call, const char *tenant, const char *sandbox, Usage usage,
			struct error *err)
{
	const struct instance *instance = registry_by_id(sandbox);
	UsageLine line = USAGE_LINE__INIT;

	usage.memory = instance ? usage_last_memory(instance) : 0;
	line.tenant = (char *)tenant;
	line.sandbox = (char *)sandbox;
	line.usage = &usage;
	return send_line(call, &line, err);
}

static bool read_one(const char *tenant, const char *sandbox, Usage *ret)
{
	auto_rows sqlite3_stmt *rows = store_query(LINES "sandbox = ?2 GROUP BY sandbox",
						   SQL_VALUES(SQL_TEXT(tenant), SQL_TEXT(sandbox)));
	const bool found = store_next(rows);

	*ret = found ? usage_from_row(rows) : (Usage)USAGE__INIT;
	return found;
}

/* One that is in the middle of something shows what was last measured. */
static void refresh(struct call *call, struct instance *instance)
{
	struct error ignored;
	auto_locked struct instance *locked =
		instance->lock.held ? NULL : instance_lock(instance, call, &ignored);

	if (locked)
		(void)usage_update(locked, &ignored);
}

static int by_tenant_and_id(const void *left, const void *right)
{
	const Sandbox *a = selection_view(left), *b = selection_view(right);

	return strcmp(a->tenant, b->tenant) ?: strcmp(a->id, b->id);
}

static bool is_named(const struct call *call, const Sandbox *view, const char *name)
{
	const struct instance *named =
		*view->shared && streq(name, view->shared) ? registry_find(call, name) : NULL;

	return streq(name, view->id) || (named && named->view == view);
}

/* For a plain list, those that have something to measure. */
static bool is_wanted(const struct call *call, const struct instance *instance)
{
	const UsageCall *wanted = call->request->usage;
	const Sandbox *view = instance->view;

	if ((strcmp(view->tenant, wanted->after_tenant)
		     ?: strcmp(view->id, wanted->after_sandbox)) <= 0 ||
	    (*call->request->sandbox && !is_named(call, view, call->request->sandbox)) ||
	    (wanted->live && view->state != RUNNING && view->state != PAUSED))
		return false;
	for (size_t i = 0; i < wanted->n_only; i++)
		if (is_named(call, view, wanted->only[i]))
			return true;
	return wanted->n_only == 0 && (wanted->live || instance->sandbox.keeper >= 0);
}

static int measure(struct call *call, struct selection *ret, struct error *err)
{
	if (selection_make(ret, call, is_wanted, by_tenant_and_id, call->request->usage->first,
			   err) < 0)
		return -1;
	for (size_t i = 0; i < ret->count; i++) {
		selection_pace(i);
		refresh(call, ret->list[i]);
	}
	return 0;
}

static int answer_present(struct call *call, const char *tenant, struct error *err)
{
	auto_selection struct selection found = { 0 };
	Usage usage;

	if (measure(call, &found, err) < 0)
		return -1;
	trails_take_in(tenant);
	for (size_t i = 0; i < found.count; i++) {
		const Sandbox *view = found.list[i]->view;

		selection_pace(i);
		(void)read_one(view->tenant, view->id, &usage);
		if (send_sandbox(call, view->tenant, view->id, usage, err) < 0)
			return -1;
	}
	return 0;
}

static void find_owner(const char *sandbox, char ret[NAME_MAX_LENGTH + 1])
{
	auto_rows sqlite3_stmt *rows =
		store_query("SELECT tenant FROM usage_totals WHERE EXISTS (SELECT 1 FROM usage"
			    " WHERE tenant = usage_totals.tenant AND sandbox = ?)",
			    SQL_VALUES(SQL_TEXT(sandbox)));

	(void)strncat(ret, store_next(rows) ? store_text(rows, 0) : "", NAME_MAX_LENGTH);
}

/* Its figures outlive it. */
static int answer_one(struct call *call, const char *tenant, struct error *err)
{
	const char *sandbox = call->request->sandbox;
	struct instance *named = registry_find(call, sandbox);
	char owner[NAME_MAX_LENGTH + 1] = "";
	Usage usage;

	if (!named && *tokens_confinement(call))
		return audit_no_record(sandbox, err);
	if (named) {
		instance_enter(named, call, false);
		tenant = named->view->tenant;
		sandbox = named->view->id;
		refresh(call, named);
	}
	trails_take_in(tenant);
	if (!*tenant) {
		find_owner(sandbox, owner);
		tenant = owner;
	}
	if (read_one(tenant, sandbox, &usage))
		return send_sandbox(call, tenant, sandbox, usage, err);
	return named ? 0 : audit_no_record(sandbox, err);
}

static void read_batch(void *context)
{
	struct listing *listing = context;
	sqlite3_stmt *rows = store_read_apart(
		&listing->reader, LINES "sandbox > ?2 GROUP BY sandbox ORDER BY sandbox",
		SQL_VALUES(SQL_TEXT(listing->tenant), SQL_TEXT(listing->after)));

	for (listing->count = 0; listing->count < MIN(BATCH, listing->left) && store_next(rows);) {
		struct row *row = &listing->rows[listing->count++];

		*row = (struct row){ .usage = usage_from_row(rows) };
		(void)strncat(row->sandbox, store_text(rows, 0), NAME_MAX_LENGTH);
	}
}

static int send_sandboxes(struct listing *listing, const char *tenant, const char *after,
			  struct error *err)
{
	listing->tenant = tenant;
	do {
		(void)snprintf(listing->after, sizeof listing->after, "%s", after);
		fiber_offload(read_batch, listing);
		if (store_reader_check(&listing->reader, err) < 0)
			return -1;
		for (size_t i = 0; i < listing->count; i++) {
			after = listing->rows[i].sandbox;
			if (send_sandbox(listing->call, tenant, after, listing->rows[i].usage,
					 err) < 0)
				return -1;
		}
		listing->left -= listing->count;
	} while (listing->count == BATCH);
	return 0;
}

/* The rest is worth showing even if a launcher cannot say. */
static void find_stored(struct listing *listing, const char *tenant)
{
	struct error ignored;

	for (size_t kind = 0; kind < ARRAY_LEN(listing->launchers); kind++)
		if (stored_list(&listing->launchers[kind], tenant, (StoredKind)kind, "", &ignored) <
		    0)
			listing->call->answer.notice =
				"snapshots and named workspaces could not be counted";
}

static uint64_t count_stored(const struct listing *listing, const char *tenant)
{
	uint64_t size = 0;

	for (size_t kind = 0; kind < ARRAY_LEN(listing->launchers); kind++) {
		const Reply *reply = listing->launchers[kind].reply;

		for (size_t i = 0; reply && i < reply->n_stored; i++)
			size += streq(reply->stored[i]->tenant, tenant) ? reply->stored[i]->size
									: 0;
	}
	return size;
}

static int send_tenant(void *context, UsageLine *total, struct error *err)
{
	struct listing *listing = context;
	const UsageCall *wanted = listing->wanted;
	const int order = strcmp(total->tenant, wanted->after_tenant);

	if (order < 0 || listing->left == 0)
		return 0;
	if (!wanted->totals &&
	    send_sandboxes(listing, total->tenant, order ? "" : wanted->after_sandbox, err) < 0)
		return -1;
	total->stored = count_stored(listing, total->tenant);
	return send_line(listing->call, total, err);
}

static int answer_tenants(struct call *call, const char *tenant, struct error *err)
{
	__attribute__((cleanup(listing_done))) struct listing *listing = calloc(1, sizeof *listing);
	auto_selection struct selection measured = { 0 };

	if (!listing)
		return no_memory(err);
	listing->call = call;
	listing->wanted = call->request->usage;
	listing->left = listing->wanted->first ?: UINT64_MAX;
	listing->launchers[0] = listing->launchers[1] = (struct sandbox)SANDBOX_NONE;
	if (!listing->wanted->totals && measure(call, &measured, err) < 0)
		return -1;
	find_stored(listing, tenant);
	trails_take_in(tenant);
	return usage_each_total(tenant, send_tenant, listing, err);
}

static int answer_history(struct call *call, struct error *err)
{
	struct instance *instance = registry_find(call, call->request->sandbox);

	if (!*call->request->sandbox)
		return fail(err, ERR_INVALID_ARGUMENT, "a history is one sandbox's; name it");
	if (!instance)
		return dispatch_no_sandbox(call->request, err);
	instance_enter(instance, call, false);
	return samples_answer(call, err);
}

int call_usage(struct call *call, struct error *err)
{
	const UsageCall *wanted = call->request->usage;
	const char *tenant = call->admin ? "" : call->grants->tenant;
	const bool present = wanted->live || wanted->n_only > 0, one = *call->request->sandbox;

	if (wanted->totals && *tokens_confinement(call))
		return fail(err, ERR_DENIED,
			    "this token is confined to a sandbox; for totals use one that is not");
	if (wanted->history + wanted->totals + present > 1 || (wanted->totals && one))
		return fail(err, ERR_INVALID_ARGUMENT,
			    "choose one of `history`, `totals`, and `only` or `live`; and with "
			    "`totals` name no sandbox");
	if (wanted->n_only > MAX_ONLY)
		return fail(err, ERR_INVALID_ARGUMENT,
			    "`only` takes up to %d sandboxes; ask again for the rest", MAX_ONLY);
	if (wanted->history)
		return answer_history(call, err);
	if (present)
		return answer_present(call, tenant, err);
	return one ? answer_one(call, tenant, err) : answer_tenants(call, tenant, err);
}
