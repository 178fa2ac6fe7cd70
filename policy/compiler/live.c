#include "policy/compiler/live.h"

#include "common/fs.h"
#include "common/paths.h"
#include "policy/compiler/holdings.h"
#include "policy/file.h"
#include "proto/frame.h"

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

static int check_record(void *context, const Record *record, enum standing standing,
			struct error *err)
{
	struct live *live = context;
	const char *lost;

	if (!record) {
		live->revisions_unknown = true;
		return 0;
	}
	if (record->revision[0] != '\0')
		arena_push(live->arena, live->revisions, live->n_revisions,
			   arena_printf(live->arena, "%s", record->revision));
	live->n_sandboxes += standing == STANDING_CLAIMED;
	lost = removed(live, record->spec, record->environment);
	if (!lost || standing != STANDING_CLAIMED)
		return 0;
	return fail(
		err, ERR_IN_USE,
		"sandbox %s of the tenant %s uses %s; keep that in the policy until the sandbox ends",
		record->id, record->tenant, lost);
}

static int check_template(void *live, const struct held_file *file, struct error *err)
{
	auto_message OwnTemplate *own = holdings_read(file->fd, &own_template__descriptor);
	const Template *template = own ? own->template_ : NULL;
	const char *lost = template ? removed(live, template->spec, template->environment) : NULL;

	if (!lost)
		return 0;
	return fail(
		err, ERR_IN_USE,
		"the template %s of the tenant %s uses %s; keep that in the policy, or remove the template with `cubby template rm`",
		file->name, file->folder, lost);
}

int live_check_and_hold(struct live *live, struct error *err)
{
	auto_close int hold = holdings_hold(err);

	if (hold < 0 || holdings_visit_records(check_record, live, err) < 0 ||
	    holdings_visit_tenants(TEMPLATES_DIR, check_template, live, err) < 0)
		return -1;
	return take_fd(&hold);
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
