/* The unprivileged daemon writes the templates, so nothing here follows a link or waits. */
#include "policy/compiler/holdings.h"

#include "common/fs.h"
#include "common/paths.h"
#include "policy/compiler/arena.h"
#include "proto/frame.h"

#include <sys/file.h>
#include <sys/stat.h>

struct visit {
	union {
		file_visitor *file;
		record_visitor *record;
	};
	void *context;
};

int holdings_hold(struct error *err)
{
	auto_close int records = open(RECORDS_DIR, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	if (records < 0 || flock(records, LOCK_EX) < 0)
		return fail(err, ERR_UNAVAILABLE, "open " RECORDS_DIR ": %m");
	return take_fd(&records);
}

static int visit_all(int folder, const char *name, file_visitor *visit, void *context,
		     struct error *err)
{
	auto_closedir DIR *list = fs_list(folder);
	const struct dirent *found;

	while (list && (found = fs_next(list))) {
		auto_close int fd = -1;

		if (found->d_name[0] == '.')
			continue;
		fd = fs_open_beneath(folder, found->d_name, O_RDONLY | O_NONBLOCK | O_NOCTTY, 0);
		if (fd < 0 && errno == ENOENT)
			continue; /* It went since it was listed. */
		if (visit(context, &(struct held_file){ name, found->d_name, fd }, err) < 0)
			return -1;
	}
	return errno ? fail(err, ERR_INTERNAL, "list %s: %m", name) : 0;
}

/* The daemon can replace only the last part of a path. */
int holdings_visit_files(const char *path, file_visitor *visit, void *context, struct error *err)
{
	auto_close int folder = open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);

	if (folder < 0 && (errno == ENOENT || errno == ENOTDIR))
		return 0;
	if (folder < 0)
		return fail(err, ERR_UNAVAILABLE, "open %s: %m", path);
	return visit_all(folder, path, visit, context, err);
}

static int visit_tenant(void *context, const struct held_file *file, struct error *err)
{
	const struct visit *visit = context;
	struct stat status;

	if (file->fd < 0 || fstat(file->fd, &status) < 0 || !S_ISDIR(status.st_mode))
		return 0;
	return visit_all(file->fd, file->name, visit->file, visit->context, err);
}

int holdings_visit_tenants(const char *path, file_visitor *visit, void *context, struct error *err)
{
	return holdings_visit_files(path, visit_tenant,
				    &(struct visit){ .file = visit, .context = context }, err);
}

void *holdings_read(int fd, const ProtobufCMessageDescriptor *type)
{
	void *message = frame_read_file(fd, type, MIB);

	if (!message && errno == ENOMEM)
		arena_exhausted();
	return message;
}

static int pass_on(const struct visit *visit, const Record *record, bool current, struct error *err)
{
	enum standing standing = STANDING_CLAIMED;

	if (!record)
		return current ? visit->record(visit->context, NULL, standing, err) : 0;
	if (!current || record->state != RECORD__STATE__LIVE)
		standing = STANDING_OVER;
	else if (record->create && record->create->warm && record->tenant[0] == '\0')
		standing = STANDING_UNCLAIMED;
	return visit->record(visit->context, record, standing, err);
}

/* These count while their keeper holds them. */
static int visit_record(void *visit, const struct held_file *file, struct error *err)
{
	auto_message Record *record = holdings_read(file->fd, &record__descriptor);

	return pass_on(visit, record, flock(file->fd, LOCK_SH | LOCK_NB) < 0, err);
}

/* These count with no keeper too, until their life is over. */
static int visit_lasting(void *visit, const struct held_file *file, struct error *err)
{
	auto_message Record *record = holdings_read(file->fd, &record__descriptor);

	return pass_on(
		visit, record,
		!record || record->ends_ns == 0 || record->ends_ns > clock_ns(CLOCK_REALTIME), err);
}

int holdings_visit_records(record_visitor *visit, void *context, struct error *err)
{
	struct visit both = { .record = visit, .context = context };

	return holdings_visit_files(RECORDS_DIR, visit_record, &both, err) < 0
		       ? -1
		       : holdings_visit_files(LASTING_DIR, visit_lasting, &both, err);
}
