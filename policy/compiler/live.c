/* The unprivileged daemon writes the templates, so nothing here follows a link or waits. */
#include "policy/compiler/live.h"

#include "common/clock.h"
#include "common/fs.h"
#include "common/paths.h"
#include "policy/file.h"
#include "proto/frame.h"
#include "proto/record.pb-c.h"

#include <sys/file.h>
#include <sys/stat.h>

#define STORED_MAX_SIZE MIB

/* One entry of a folder. */
struct entry {
	const char *folder, *name;
	int fd; /* Negative if it cannot be opened. */
};

typedef int visitor(struct live *live, const struct entry *entry, struct error *err);

static int visit_all(struct live *live, int folder, const char *name, visitor *visit,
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
		if (visit(live, &(struct entry){ name, found->d_name, fd }, err) < 0)
			return -1;
	}
	return errno ? fail(err, ERR_INTERNAL, "list %s: %m", name) : 0;
}

/* A folder that does not exist is empty. The daemon can replace only the last part of a path. */
static int visit_folder(struct live *live, const char *path, visitor *visit, struct error *err)
{
	auto_close int folder = open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);

	if (folder < 0 && (errno == ENOENT || errno == ENOTDIR))
		return 0;
	if (folder < 0)
		return fail(err, ERR_UNAVAILABLE, "open %s: %m", path);
	return visit_all(live, folder, path, visit, err);
}

static void *read_stored(int fd, const ProtobufCMessageDescriptor *type)
{
	void *message = frame_read_file(fd, type, STORED_MAX_SIZE);

	if (!message && errno == ENOMEM)
		arena_exhausted();
	return message;
}

#define removes(live, list, name)                   \
	(!policy_find((live)->after, list, name) && \
	 (!(live)->before || policy_find((live)->before, list, name)))

/* Says which of the two the change removes, or returns NULL. */
static const char *removed(const struct live *live, const char *spec, const char *environment)
{
	if (removes(live, specs, spec))
		return arena_printf(live->arena, "the spec '%s'", spec);
	if (removes(live, environments, environment))
		return arena_printf(live->arena, "the environment '%s'", environment);
	return NULL;
}

static int check_record(struct live *live, const Record *record, bool current, struct error *err)
{
	bool unclaimed = record->create && record->create->warm && record->tenant[0] == '\0';
	const char *lost = removed(live, record->spec, record->environment);

	if (record->revision[0] != '\0')
		arena_push(live->arena, live->revisions, live->n_revisions,
			   arena_printf(live->arena, "%s", record->revision));
	if (!lost || !current || unclaimed || record->state != RECORD__STATE__LIVE)
		return 0;
	return fail(
		err, ERR_IN_USE,
		"sandbox %s of the tenant %s uses %s; keep that in the policy until the sandbox ends",
		record->id, record->tenant, lost);
}

/* These count while their keeper holds them. */
static int visit_record(struct live *live, const struct entry *entry, struct error *err)
{
	auto_message Record *record = read_stored(entry->fd, &record__descriptor);

	return record ? check_record(live, record, flock(entry->fd, LOCK_SH | LOCK_NB) < 0, err)
		      : 0;
}

/* These count with no keeper too, until their life is over. */
static int visit_lasting(struct live *live, const struct entry *entry, struct error *err)
{
	auto_message Record *record = read_stored(entry->fd, &record__descriptor);

	if (!record) {
		live->revisions_unknown = true;
		return 0;
	}
	return check_record(live, record,
			    record->ends_ns == 0 || record->ends_ns > clock_ns(CLOCK_REALTIME),
			    err);
}

static int visit_template(struct live *live, const struct entry *entry, struct error *err)
{
	auto_message OwnTemplate *own = read_stored(entry->fd, &own_template__descriptor);
	const Template *template = own ? own->template_ : NULL;
	const char *lost = template ? removed(live, template->spec, template->environment) : NULL;

	if (!lost)
		return 0;
	return fail(
		err, ERR_IN_USE,
		"the template %s of the tenant %s uses %s; keep that in the policy, or remove the template with `cubby template rm`",
		entry->name, entry->folder, lost);
}

static int visit_tenant(struct live *live, const struct entry *entry, struct error *err)
{
	struct stat status;

	if (entry->fd < 0 || fstat(entry->fd, &status) < 0 || !S_ISDIR(status.st_mode))
		return 0;
	return visit_all(live, entry->fd, entry->name, visit_template, err);
}

int live_check_and_hold(struct live *live, struct error *err)
{
	auto_close int records = open(RECORDS_DIR, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	if (records < 0 || flock(records, LOCK_EX) < 0)
		return fail(err, ERR_UNAVAILABLE, "open " RECORDS_DIR ": %m");
	if (visit_all(live, records, RECORDS_DIR, visit_record, err) < 0 ||
	    visit_folder(live, LASTING_DIR, visit_lasting, err) < 0 ||
	    visit_folder(live, TEMPLATES_DIR, visit_tenant, err) < 0)
		return -1;
	return take_fd(&records);
}

static bool is_named(const struct live *live, const char *revision)
{
	for (size_t i = 0; i < live->n_revisions; i++)
		if (streq(live->revisions[i], revision))
			return true;
	return false;
}

/* One that cannot be removed only takes room, until the next try. */
void live_remove_revisions(const struct live *live)
{
	auto_closedir DIR *list = live->revisions_unknown ? NULL : opendir(REVISIONS_DIR);
	const struct dirent *entry;

	while (list && (entry = fs_next(list)))
		if (!is_named(live, entry->d_name))
			(void)unlinkat(dirfd(list), entry->d_name, 0);
}
