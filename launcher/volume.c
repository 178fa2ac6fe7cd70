/* The volume holds a sandbox's workspace, home, /tmp and writable root: a tmpfs, or a disk. */
#include "launcher/launcher.h"

#include <inttypes.h>

#define BYTES_PER_INODE 8192

/* A one-shot volume is never mounted after a crash, so it needs no flushes or syncs on rename. */
#define ONE_SHOT "nobarrier,noauto_da_alloc"

static void create_image(struct sandbox *sandbox)
{
	const Record *record = &sandbox->record;
	struct volume *volume = &sandbox->volume;

	if (record->create && record->disk < JOURNAL_FROM)
		die(ERR_INVALID_ARGUMENT,
		    "this spec's disk is too small for the journal that a long-lived sandbox needs; use a larger one, or `storage: memory`");
	volume->image =
		must(fs_open_beneath(sandbox->volumes, record->id, O_RDWR | O_CREAT | O_EXCL, 0600),
		     "make the sandbox's disk");
	disk_reserve(sandbox, volume->image, record->disk);
	if (snapshot_fits(sandbox))
		disk_copy(sandbox, sandbox->origin.image, volume->image, record->disk);
	else
		disk_format(volume->image, &sandbox->plan.file, record->disk, record->create);
	if (record->create)
		must(fsync(volume->image), "format the sandbox's disk");
	disk_mount(volume, record->create ? DURABLE : ONE_SHOT);
}

void volume_create(struct sandbox *sandbox)
{
	const Record *record = &sandbox->record;

	if (record->in_memory)
		sandbox->volume.mount =
			mount_new("tmpfs", MOUNT_WRITABLE | MOUNT_ATTR_NOATIME,
				  "size=%" PRIu64 ",nr_inodes=%" PRIu64 ",mode=755", record->disk,
				  1024 + record->disk / BYTES_PER_INODE);
	else
		create_image(sandbox);
}

/* Even a kept volume may have a journal to replay, for which its device must be writable. */
void volume_reopen(struct sandbox *sandbox)
{
	const Record *record = &sandbox->record;
	const bool live = record->state == RECORD__STATE__LIVE;
	struct volume *volume = &sandbox->volume;
	struct stat status;

	volume->image = must(
		trust_open_disk(sandbox->volumes, record->id, record->create ? O_RDWR : O_RDONLY),
		"open the kept workspace");
	must(fstat(volume->image, &status), "open the kept workspace");
	/* A copy from a backup is sparse, and so is one that a crash caught on its way to rest. */
	if (live && (uint64_t)status.st_blocks * 512 < record->disk)
		disk_reserve(sandbox, volume->image, record->disk);
	disk_mount(volume, live ? DURABLE : "ro");
	disk_map_ids(volume, sandbox->userns);
}

/* By descriptor: a lasting sandbox's worker can reach the top of the volume. */
int volume_open_part(const struct volume *volume, const char *name)
{
	return fs_open_beneath(volume->mount, name, O_RDONLY | O_DIRECTORY, 0);
}

/* A power cut may have come before the owners were written, so they are set at every mount. */
void volume_add_part(const struct sandbox *sandbox, const struct volume *volume, const char *name,
		     uid_t owner, mode_t mode)
{
	uid_t id = ids_on_host(&sandbox->record, owner);
	auto_close int part = volume_open_part(volume, name);

	if (part < 0 && errno == ENOENT && mkdirat(volume->mount, name, 0) == 0)
		part = volume_open_part(volume, name);
	if (part < 0 || fchown(part, id, id) < 0 || fchmod(part, mode) < 0)
		must(-1, "lay out the sandbox's disk");
}

void volume_lay_out(const struct sandbox *sandbox, const struct volume *volume)
{
	const struct plan *plan = &sandbox->plan;
	const Record *record = &sandbox->record;

	ids_act_as(ids_on_host(record, record->uid));
	volume_add_part(sandbox, volume, VOLUME_TMP, 0, 01777);
	volume_add_part(sandbox, volume, VOLUME_HOME, record->uid, 0755);
	volume_add_part(sandbox, volume, VOLUME_WORKSPACE, record->uid, 0755);
	if (record->create)
		volume_add_part(sandbox, volume, VOLUME_STAGING, record->uid, 0700);
	if (plan->environment->writable_root)
		volume_add_part(sandbox, volume, VOLUME_ROOT, 0, 0755);
	if (plan->image || plan->template->n_buckets > 0)
		volume_add_part(sandbox, volume, VOLUME_SCRATCH, 0, 0700);
	ids_act_as(0);
}

/* The one that holds the workspace. */
const struct volume *volume_for_workspace(const struct sandbox *sandbox)
{
	return sandbox->plan.workspace ? &sandbox->plan.workspace->volume : &sandbox->volume;
}

/* For a volume that has just been created. */
void volume_furnish(const struct sandbox *sandbox)
{
	const Template *template = sandbox->plan.template;
	auto_close int workspace = -1;

	if (!sandbox->record.in_memory)
		disk_map_ids(&sandbox->volume, sandbox->userns);
	volume_lay_out(sandbox, &sandbox->volume);
	/* A fork has its snapshot's folders, and a reset leaves a named workspace alone. */
	if (template->n_layout == 0 || sandbox->snapshot ||
	    (sandbox->plan.workspace && sandbox->held))
		return;
	workspace = mount_point(volume_for_workspace(sandbox)->mount, VOLUME_WORKSPACE, S_IFDIR);
	ids_act_as(ids_on_host(&sandbox->record, sandbox->record.uid));
	for (size_t i = 0; i < template->n_layout; i++)
		(void)close(mount_point(workspace, template->layout[i], S_IFDIR));
	ids_act_as(0);
}

/*
 * Each start needs a mount of its own, and only an attached mount can be cloned. So a volume that
 * outlasts a start is the root of a namespace that holds nothing else.
 */
void volume_shelve(const struct sandbox *sandbox, struct volume *volume)
{
	auto_close int attached = take_fd(&volume->mount);
	int host = mount_leave_host(sandbox->proc);

	mount_attach(attached, ON_HOST(VOLUMES_DIR));
	mount_pivot(attached);
	volume->shelf = mount_namespace(sandbox->proc);
	mount_return_to(host);
	volume->mount = volume_clone(sandbox, volume, ".");
}

/* Returns a detached mount of one of its folders. */
int volume_clone(const struct sandbox *sandbox, const struct volume *volume, const char *path)
{
	int here = mount_namespace(sandbox->proc), clone;

	must(setns(volume->shelf, CLONE_NEWNS), "reach the sandbox's disk");
	clone = must(mount_clone((struct place){ AT_FDCWD, path }, MOUNT_WRITABLE, -1),
		     "copy a mount");
	mount_return_to(here);
	return clone;
}

/* Unmounts the volume, and waits for any keeper's unmounting of it. */
int volume_release(struct sandbox *sandbox)
{
	struct volume *volume = &sandbox->volume;

	if (volume->image < 0)
		volume->image = fs_open_beneath(sandbox->volumes, sandbox->record.id, O_RDWR, 0);
	return disk_release(sandbox, volume, RELEASE_MS);
}

/* Returns once all that was written is on the host's disk. */
int volume_sync(struct sandbox *sandbox)
{
	/* Unmounting does it, which may still be under way if the last keeper was killed. */
	if (sandbox->volume.mount < 0)
		return sandbox->record.blank ? 0 : volume_release(sandbox);
	return disk_sync(&sandbox->volume) < 0 ? -1 : fsync(sandbox->volumes);
}

/* Makes the image whole on the host's disk, and gives back the space that was only reserved. */
int volume_put_to_rest(struct sandbox *sandbox)
{
	/* With a journal, some blocks reach their places only at the unmount. */
	if (volume_sync(sandbox) < 0 ||
	    (sandbox->record.create &&
	     (volume_release(sandbox) < 0 || fsync(sandbox->volume.image) < 0)))
		return -1;
	disk_shrink(sandbox->volume.image, sandbox->record.disk);
	return 0;
}
