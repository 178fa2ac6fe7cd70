#include "supervisor/cli/trail.h"

#include "common/fs.h"
#include "common/paths.h"
#include "common/text.h"
#include "proto/frame.h"
#include "supervisor/filters.h"
#include "supervisor/trail.h"

struct log {
	FILE *file;
	AuditRecord *next;
};

struct logs {
	struct log *list;
	size_t count;
};

static void logs_done(struct logs *logs)
{
	for (size_t i = 0; i < logs->count; i++) {
		(void)fclose(logs->list[i].file);
		frame_message_free(&logs->list[i].next);
	}
	free(logs->list);
}

static void advance(struct log *log)
{
	frame_message_free(&log->next);
	log->next = trail_next(log->file);
}

static int open_logs(struct logs *logs, struct error *err)
{
	auto_closedir DIR *dir = opendir(AUDIT_DIR);
	const struct dirent *entry;

	if (!dir && errno == EACCES)
		return fail(
			err, ERR_DENIED,
			"while cubbyd is not running, only root can read the audit trail; use sudo");
	while (dir && (entry = fs_next(dir))) {
		struct log *list = reallocarray(logs->list, logs->count + 1, sizeof *list);

		if (!list)
			break;
		logs->list = list;
		list += logs->count;
		*list = (struct log){ fdopen(
			fs_open_beneath(dirfd(dir), entry->d_name, O_RDONLY, 0), "r") };
		if (!list->file)
			break;
		logs->count++;
		advance(list);
	}
	if (errno && (dir || errno != ENOENT))
		return fail(err, ERR_UNAVAILABLE, "cannot read the audit trail: %m");
	return 0;
}

static struct log *earliest(const struct logs *logs)
{
	struct log *best = NULL;

	for (struct log *log = logs->list; log < logs->list + logs->count; log++)
		if (log->next && (!best || log->next->time_ns < best->next->time_ns))
			best = log;
	return best;
}

static bool passes(const char *filter, const char *value)
{
	return !*filter || streq(filter, value);
}

/* A record of usage is for cubbyd's accounts. */
static bool wanted(const Call *call, const AuditRecord *record)
{
	const AuditCall *audit = call->audit;

	return !streq(record->operation, "usage") && passes(call->tenant, record->tenant) &&
	       passes(call->sandbox, record->sandbox) && passes(call->agent, record->agent) &&
	       filter_lists(audit->operation, record->operation) &&
	       filter_lists(audit->outcome, record->outcome) &&
	       record->time_ns >= audit->since_ns &&
	       (!audit->until_ns || record->time_ns <= audit->until_ns);
}

static bool daemon_has_records(void)
{
	auto_closedir DIR *dir = opendir(DAEMON_DIR);
	const struct dirent *entry;

	while (dir && (entry = fs_next(dir)))
		if (entry->d_type != DT_DIR)
			return true;
	return false;
}

int trail_read(const Call *call, struct listing *listing, struct error *err)
{
	__attribute__((cleanup(logs_done))) struct logs logs = { 0 };
	size_t last = call->audit->last, found = 0;
	auto_free AuditRecord **newest = calloc(last + 1, sizeof *newest); /* A ring. */

	if (!newest)
		return fail(err, ERR_UNAVAILABLE, "out of memory");
	if (open_logs(&logs, err) < 0)
		return -1;
	if (daemon_has_records())
		text_say("cubbyd is not running, so its own records are missing here");
	for (struct log *log; (log = earliest(&logs)); advance(log)) {
		AuditRecord **place = &newest[last ? found % last : 0];

		if (!wanted(call, log->next))
			continue;
		found++;
		frame_message_free(place);
		*place = log->next;
		log->next = NULL;
		if (!last)
			listing_add(listing, *place);
	}
	for (size_t i = found > last ? found - last : 0; i < found; i++) {
		listing_add(listing, newest[i % last]);
		frame_message_free(&newest[i % last]);
	}
	frame_message_free(newest);
	return 0;
}
