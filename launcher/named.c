/*
 * A sandbox's named workspaces. Each is a journalled disk that says which sandbox had it last, and
 * is that one's for as long as its record is live. So no crash can leave one taken.
 */
#include "launcher/launcher.h"

#define TAKEN                                                                             \
	"this sandbox's named workspace, %s, has since been removed or used by another; " \
	"see `cubby workspace ls`"
#define UNMOUNT_MS 200

static void create(struct sandbox *sandbox, const char *name)
{
	Stored stored = store_describe(sandbox, WORKSPACE, name);
	auto_close int image = store_begin(sandbox, &stored, stored.disk);

	disk_format(image, &sandbox->plan.file, stored.disk, true);
	store_publish(sandbox, &stored, image);
}

/* A sandbox that has ended can still be exported, until another takes its workspace. */
static void take(struct sandbox *sandbox, struct named *named, bool live)
{
	int *image = &named->volume.image;
	auto_message Stored *stored = store_take(sandbox, WORKSPACE, named->name, O_RDWR, image);

	if (!stored && live && !sandbox->held) {
		create(sandbox, named->name);
		stored = store_take(sandbox, WORKSPACE, named->name, O_RDWR, image);
	}
	if (!stored)
		die(ERR_INVALID_STATE, TAKEN, named->name);
	named->size = store_require(stored, WORKSPACE, named->name, true)->disk;
	if (!streq(stored->used_by, sandbox->record.id) &&
	    (lseek(*image, -(off_t)sizeof(struct stored_footer), SEEK_END) < 0 ||
	     fs_write_all(*image, sandbox->record.id, ID_LENGTH) < 0))
		must(-1, "take a workspace");
	record_unlock_all(sandbox);
}

static void mount_one(struct sandbox *sandbox, struct named *named, bool live)
{
	auto_close int idmap = ids_make_named_mapping(sandbox);
	const uid_t user = sandbox->record.uid;
	struct volume *volume = &named->volume;

	take(sandbox, named, live);
	if (live)
		disk_reserve(sandbox, volume->image, named->size);
	disk_mount(volume, live ? DURABLE : "ro");
	disk_map_ids(volume, idmap);
	if (!live)
		return;
	ids_act_as(ids_on_host(&sandbox->record, user));
	volume_add_part(sandbox, volume, VOLUME_WORKSPACE, user, 0755);
	volume_add_part(sandbox, volume, VOLUME_STAGING, user, 0700);
	ids_act_as(0);
	volume_shelve(sandbox, volume);
}

/* Refuses where take() would die: a keeper in memory would take its sandbox with it. */
int named_check(const struct sandbox *sandbox, struct error *err)
{
	const char *name = sandbox->plan.workspace->name;
	auto_close int image = -1;
	auto_message Stored *stored =
		store_open(sandbox->record.tenant, WORKSPACE, name, O_RDONLY, &image);

	if (stored && streq(stored->used_by, sandbox->record.id))
		return 0;
	return fail(err, ERR_INVALID_STATE, TAKEN, name);
}

/* Mounts those that are needed and not mounted yet. */
void named_mount(struct sandbox *sandbox)
{
	const bool live = sandbox->record.state == RECORD__STATE__LIVE;
	struct plan *plan = &sandbox->plan;

	for (struct named *named = plan->named; named < plan->named + plan->n_named; named++)
		if (named->volume.mount < 0 && (live || named == plan->workspace))
			mount_one(sandbox, named, live);
}

int named_sync(const struct sandbox *sandbox)
{
	const struct plan *plan = &sandbox->plan;

	for (const struct named *named = plan->named; named < plan->named + plan->n_named; named++)
		if (named->volume.mount >= 0 && disk_sync(&named->volume) < 0)
			return -1;
	return 0;
}

/* One that the next sandbox has locked already stays reserved. */
void named_release(struct sandbox *sandbox)
{
	struct plan *plan = &sandbox->plan;

	for (struct named *named = plan->named; named < plan->named + plan->n_named; named++) {
		if (named->size && disk_release(sandbox, &named->volume, UNMOUNT_MS) == 0)
			disk_shrink(named->volume.image, named->size);
		disk_close(&named->volume);
	}
}
