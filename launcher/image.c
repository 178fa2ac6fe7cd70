/*
 * Imported images, stacked with overlayfs. The layers are idmapped, so one copy serves every
 * sandbox. With `userxattr` the kernel follows no redirect that a layer could hold, and a worker
 * with no privilege can copy the writable one. Overlayfs reaches the layers with the keeper's
 * rights, but only to do what the workload's own allow on the merged file.
 */
#include "launcher/launcher.h"

#include <sys/xattr.h>

#define MAX_IMAGE (2 * MIB)
#define MAX_OPTIONS 4096 /* The kernel's. */
#define BALLAST 4

/* By id, or else the environment's. The records' lock, a record or a snapshot must keep it. */
const Image *image_load(const Environment *environment, const char *id)
{
	auto_close int dir = -1, fd = -1;
	const Image *image;

	if (!*environment->image && !*id)
		return NULL;
	dir = trust_open_folder(*id ? IMAGE_IDS_DIR : IMAGE_NAMES_DIR, false);
	fd = dir < 0 ? -1 : fs_open_beneath(dir, *id ? id : environment->image, O_RDONLY, 0);
	if (fd < 0 && errno == ENOENT)
		die(ERR_UNAVAILABLE,
		    "the image %s, of the environment %s, is not on this host; as root, run `cubby "
		    "image import %s SRC`",
		    environment->image, environment->name, environment->image);
	image = frame_read_file(must(fd, "open an image"), &image__descriptor, MAX_IMAGE);
	if (!image || image->version != IMAGE_VERSION || image->n_layers > MAX_LAYERS)
		die(ERR_UNAVAILABLE,
		    "the image %s is damaged, or a newer Cubby imported it; as root, import it again",
		    environment->image);
	return image;
}

/* Mounting takes a few inodes and blocks, which a sandbox that fills its disk must not get. */
static void keep_ballast(int work, bool keep)
{
	for (char name[] = "0"; *name < '0' + BALLAST; ++*name)
		(void)(keep ? mkdirat(work, name, 0700) : unlinkat(work, name, AT_REMOVEDIR));
}

/*
 * Before Linux 6.8 only mount(2) takes so long a list, and only as paths. These lead through our
 * own procfs to descriptors. `part` is the volume's writable layer, or NULL for none.
 */
static void stack(const struct sandbox *sandbox, const char *lower, int volume, const char *part,
		  const char *place)
{
	const bool lasting = sandbox->record.create;
	auto_free char *scratch = must_format(VOLUME_SCRATCH "/%s", part ? part : "");
	auto_close int upper = part ? mount_point(volume, part, S_IFDIR) : -1;
	auto_close int work = part ? mount_point(volume, scratch, S_IFDIR) : -1;
	auto_free char *writing = must_format(",upperdir=self/fd/%d,workdir=self/fd/%d%s", upper,
					      work, lasting ? "" : ",volatile");
	auto_free char *options = must_format("userxattr,index=off,xino=off,lowerdir=%s%s", lower,
					      part ? writing : "");

	errno = E2BIG;
	must(strlen(options) < MAX_OPTIONS ? fchdir(sandbox->proc) : -1, "mount the image");
	if (part && lasting)
		keep_ballast(work, false);
	must(mount("overlay", place, "overlay", MS_NOSUID | MS_NODEV | MS_NOATIME, options),
	     "mount the image");
	if (part && lasting)
		keep_ballast(work, true);
}

/* In the new mount namespace, as the sandbox's root. Returns the image, with `top` above it. */
int image_mount(const struct sandbox *sandbox, int top, int volume)
{
	const Image *image = sandbox->plan.image;
	const bool writable = sandbox->plan.environment->writable_root;
	auto_close int folder = trust_open_folder(LAYERS_DIR, false);
	auto_close int layers = mount_clone(AT(folder), MOUNT_READ_ONLY, sandbox->userns);
	char lower[MAX_OPTIONS];
	int used = snprintf(lower, sizeof lower, "self/fd/%d", top);

	mount_attach(must(layers, "map the ids in the image"), AT(folder));
	if (writable && getxattr(VOLUMES_DIR, "user.overlay.opaque", NULL, 0) < 0 &&
	    errno == EOPNOTSUPP)
		die(ERR_UNAVAILABLE, "before Linux 6.6, writable_root needs `storage: disk`");
	for (size_t i = image->n_layers; i-- > 0 && used < MAX_OPTIONS;)
		used += snprintf(lower + used, sizeof lower - (size_t)used, ":self/fd/%d/%s",
				 layers, image->layers[i]->folder);
	stack(sandbox, lower, volume, writable ? VOLUME_ROOT : NULL, STATE_DIR); /* Anywhere. */
	return must(open(STATE_DIR, O_PATH | O_CLOEXEC), "mount the image");
}

/* Puts the volume's home folder above the image's. */
void image_mount_home(const struct sandbox *sandbox, int home, int volume)
{
	auto_free char *lower = must_format("self/fd/%d", home);

	stack(sandbox, lower, volume, VOLUME_HOME, lower);
}
