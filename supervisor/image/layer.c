#include "supervisor/image/layer.h"

#include "common/fs.h"
#include "supervisor/files/filler.h"
#include "supervisor/files/tree.h"
#include "supervisor/image/whiteout.h"

#include <archive_entry.h>
#include <inttypes.h>
#include <stdio.h>

#define WHITEOUT ".wh."
#define OPAQUE ".wh..wh..opq"
#define NOBODY 65534

struct item {
	struct files_entry entry;
	uid_t uid;
	gid_t gid;
};

struct unpacker {
	struct job *job;
	struct tree tree;
	struct filler *filler;
	int top;
	uint64_t renumbered;

	struct spot spot;      /* Where the last entry went: neighbours come together. */
	char parent[PATH_MAX]; /* The path that led there, or "" if that is out of date. */
	uint8_t buffer[CONTENT_BUFFER];
};

static int refuse(const char *path, struct error *err)
{
	static const struct {
		int reason;
		const char *fault;
	} faults[] = {
		{ ENOTDIR, "lies beneath a file" },
		{ ENOLINK, "lies beneath a symbolic link that leads to nothing in the image" },
		{ EXDEV, "lies beneath a symbolic link that leads out of the image" },
		{ ELOOP, "lies beneath too many symbolic links" },
		{ ENAMETOOLONG, "is too long or too deep, once its links are followed" },
		{ EISDIR, "has the name of a folder in the same tar, but is not one" },
		{ ESRCH, "is a hard link to something other than a file that came before it" },
		{ EMLINK, "is one hard link too many for the host's filesystem" },
		{ EINVAL, "is a whiteout of no name" },
	};

	for (size_t i = 0; i < ARRAY_LEN(faults); i++)
		if (errno == faults[i].reason)
			return fail(err, ERR_INVALID_ARGUMENT, "the entry " QUOTED " %s", path,
				    faults[i].fault);
	return entry_fail(err, "create", path);
}

/* What has been made counts, before any content is written to it. */
static int check_limits(const struct job *job, const char *path, struct error *err)
{
	if (job->size > job->max_size)
		return fail(err, ERR_IMPORT_TOO_LARGE, QUOTED " takes the image past %d GiB", path,
			    IMAGE_MAX_GIB);
	if (job->entries > IMAGE_MAX_ENTRIES || job->names > JOB_MAX_NAMES)
		return fail(err, ERR_IMPORT_TOO_LARGE,
			    QUOTED " is past a layer's limit of %d entries, or of %" PRIu64
				   " MiB of names",
			    path, IMAGE_MAX_ENTRIES, JOB_MAX_NAMES / MIB);
	return 0;
}

static struct item item_like(const struct stat *status, enum entry_kind kind)
{
	uint64_t size = kind == ENTRY_FILE ? (uint64_t)status->st_size : 0;

	return (struct item){
		{ kind, status->st_mode & ALLPERMS, .mtime = status->st_mtim, .size = size },
		status->st_uid,
		status->st_gid,
	};
}

/* Of two entries with one name the later wins, except that no folder is ever removed. */
static int make_again(struct unpacker *unpacker, const struct files_entry *entry, int dir,
		      const char *name, int *ret_fd)
{
	bool is_folder = entry->kind == ENTRY_FOLDER;

	if (unlinkat(dir, name, 0) < 0)
		return errno == EISDIR && is_folder ? tree_note_folder(&unpacker->tree, entry) : -1;
	if (tree_make(&unpacker->tree, entry, dir, name, ret_fd) < 0)
		return -1;
	/* What it replaces was hiding any lower folder of that name. */
	return is_folder && unpacker->top > 0 ? whiteout_beneath(dir, name) : 0;
}

/* Makes anything but a hard link, at the spot. A file comes back open. */
static int make(struct unpacker *unpacker, const struct item *item, const char *name, int *ret_fd)
{
	char joined[PATH_MAX + 2 + NAME_MAX + 1], path[PATH_MAX];
	struct files_entry entry = item->entry;
	int dir = unpacker->spot.dirs[unpacker->top];

	(void)snprintf(joined, sizeof joined, "./%s/%s", unpacker->spot.path, name);
	errno = ENAMETOOLONG;
	if (entry_normalise(joined, path))
		return -1;
	entry.path = path;
	unpacker->job->size += entry.size;
	unpacker->job->names += strlen(path) + (entry.target ? strlen(entry.target) : 0);
	if (tree_make(&unpacker->tree, &entry, dir, name, ret_fd) < 0 &&
	    (errno != EEXIST || make_again(unpacker, &entry, dir, name, ret_fd) < 0))
		return -1;
	if (item->uid == 0 && item->gid == 0 && entry.kind != ENTRY_FOLDER)
		return 0;
	return fchownat(dir, name, item->uid, item->gid, AT_SYMLINK_NOFOLLOW);
}

/* A folder that a layer only implies must look like the lower one that it covers, if there is one.
 */
static int make_implied(struct unpacker *unpacker, const char *name, struct timespec mtime)
{
	struct item item = { { ENTRY_FOLDER, 0755, .mtime = mtime } };
	struct stat status;
	int layer = spot_look(&unpacker->spot, name, unpacker->top + 1, &status);

	if (layer < 0 && errno != ENOENT)
		return -1;
	errno = ENOTDIR;
	if (layer >= 0 && !S_ISDIR(status.st_mode))
		return -1;
	if (layer == unpacker->top)
		return 0;
	if (layer >= 0)
		item = item_like(&status, ENTRY_FOLDER);
	unpacker->job->entries++;
	return make(unpacker, &item, name, NULL);
}

/* Sees to it that the top layer has the folder where a walk was heading, and goes there. */
static int make_way(struct unpacker *unpacker, const char *rest, struct timespec mtime)
{
	struct spot *spot = &unpacker->spot;
	char whole[2 * PATH_MAX], *parts = whole;

	if (!rest[0] && spot->dirs[unpacker->top] >= 0)
		return 0;
	(void)snprintf(whole, sizeof whole, "%s/%s", spot->path, rest);
	if (spot_reset(spot) < 0)
		return -1;
	for (const char *part; (part = strsep(&parts, "/"));)
		if (part[0] &&
		    (make_implied(unpacker, part, mtime) < 0 || spot_enter(spot, part) < 0))
			return -1;
	return 0;
}

static int go_to(struct unpacker *unpacker, const char *parent, struct timespec mtime)
{
	char rest[PATH_MAX];

	if (streq(parent, unpacker->parent))
		return 0;
	if (spot_walk(&unpacker->spot, parent, rest) < 0 || make_way(unpacker, rest, mtime) < 0)
		return -1;
	memcpy(unpacker->parent, parent, strlen(parent) + 1);
	return 0;
}

/*
 * Hides a lower name, or with NULL all in the folder. Where a layer turns a folder into a link,
 * some builders go on to white out what the folder held. That must not reach the link's target.
 */
static int hide(struct unpacker *unpacker, const char *parent, const char *name,
		struct timespec mtime)
{
	char rest[PATH_MAX];

	errno = EINVAL;
	if (name && strlen(name) <= 2 && !name[strspn(name, ".")])
		return -1;
	unpacker->parent[0] = '\0';
	if (spot_walk(&unpacker->spot, parent, rest) < 0)
		return stack_missed() ? 0 : -1;
	if (unpacker->spot.through_top || (rest[0] && name))
		return 0;
	if (make_way(unpacker, rest, mtime) < 0)
		return errno == ENOTDIR ? 0 : -1;
	return name ? whiteout_name(&unpacker->spot, name) : whiteout_all(&unpacker->spot);
}

static int place(struct unpacker *unpacker, const struct item *item, const char *name,
		 struct content *content, struct error *err)
{
	auto_close int fd = -1;

	if (make(unpacker, item, name, &fd) < 0)
		return refuse(content->path, err);
	if (check_limits(unpacker->job, content->path, err) < 0)
		return -1;
	return fd < 0 ? 0 : filler_add(unpacker->filler, &fd, &item->entry, content, err);
}

/* A hard link cannot join two layers, so it becomes a copy. */
static int copy_up(struct unpacker *unpacker, int dir, const char *source,
		   const struct stat *status, const char *path, const char *name, struct error *err)
{
	struct item item = item_like(status, S_ISLNK(status->st_mode) ? ENTRY_SYMLINK : ENTRY_FILE);
	char target[PATH_MAX] = "";
	auto_close int fd = -1;

	item.entry.path = path;
	item.entry.target = target;
	if (S_ISLNK(status->st_mode) ? readlinkat(dir, source, target, PATH_MAX - 1) < 0
				     : (fd = fs_open_beneath(dir, source, O_RDONLY, 0)) < 0)
		return entry_fail(err, "copy the target of", path);
	return place(unpacker, &item, name,
		     &(struct content){ unpacker->job, path, fd, item.entry.size }, err);
}

static int link_over(int from, const char *source, const struct stat *status, int dir,
		     const char *name)
{
	struct stat there;

	if (linkat(from, source, dir, name, 0) == 0)
		return 0;
	if (errno != EEXIST || fstatat(dir, name, &there, AT_SYMLINK_NOFOLLOW) < 0)
		return -1;
	if (there.st_ino == status->st_ino)
		return 0; /* GNU tar stores a file that it is given twice as a link to itself. */
	return unlinkat(dir, name, 0) < 0 ? -1 : linkat(from, source, dir, name, 0);
}

static int place_link(struct unpacker *unpacker, const struct files_entry *entry, const char *name,
		      struct error *err)
{
	auto_spot struct spot from = { unpacker->spot.stack };
	char parent[PATH_MAX], rest[PATH_MAX];
	const char *source = entry_split(entry->target, parent);
	struct stat status;
	int layer = -1;

	if (spot_walk(&from, parent, rest) < 0 || (errno = ENOENT, rest[0]) ||
	    (layer = spot_look(&from, source, from.count, &status)) < 0 ||
	    S_ISDIR(status.st_mode)) {
		errno = stack_missed() ? ESRCH : errno;
		return refuse(entry->path, err);
	}
	if (layer < unpacker->top)
		return copy_up(unpacker, from.dirs[layer], source, &status, entry->path, name, err);
	if (link_over(from.dirs[layer], source, &status, unpacker->spot.dirs[layer], name) < 0)
		return refuse(entry->path, err);
	return 0;
}

static int apply(struct unpacker *unpacker, const struct item *item, struct reader *reader,
		 struct error *err)
{
	const struct files_entry *entry = &item->entry;
	char parent[PATH_MAX];
	const char *name = entry_split(entry->path, parent);

	if (!entry->path[0] && entry->kind != ENTRY_FOLDER)
		return fail(err, ERR_INVALID_ARGUMENT, "an entry has no name");
	if (!entry->path[0])
		return 0; /* A sandbox's root is Cubby's own. */
	if (starts_with(name, WHITEOUT) || entry->kind == ENTRY_SPECIAL) {
		if (starts_with(name, WHITEOUT))
			name = streq(name, OPAQUE) ? NULL : name + strlen(WHITEOUT);
		else if (!starts_with(entry->path, "dev/")) /* A sandbox has a /dev of its own. */
			job_leave_out(unpacker->job, entry->path, "a device, a FIFO or a socket");
		return hide(unpacker, parent, name, entry->mtime) < 0 ? refuse(entry->path, err)
								      : 0;
	}
	if (go_to(unpacker, parent, entry->mtime) < 0)
		return refuse(entry->path, err);
	if (entry->kind == ENTRY_HARD_LINK)
		return place_link(unpacker, entry, name, err);
	return place(unpacker, item, name,
		     &(struct content){ unpacker->job, entry->path, .fd = -1, .rest = reader },
		     err);
}

static unsigned id_in_range(int64_t id)
{
	return id >= 0 && id < IMAGE_IDS ? (unsigned)id : NOBODY;
}

/* Nothing else of the header travels: no attribute, ACL or flag. */
static void take_owner(struct unpacker *unpacker, struct item *item, struct archive_entry *header)
{
	mode_t kept = S_ISVTX | (item->entry.kind == ENTRY_FOLDER ? S_ISGID : 0);

	item->entry.permissions |= archive_entry_perm(header) & kept;
	item->uid = id_in_range(archive_entry_uid(header));
	item->gid = id_in_range(archive_entry_gid(header));
	unpacker->renumbered +=
		item->uid != archive_entry_uid(header) || item->gid != archive_entry_gid(header);
}

/* The reader's own words would offer a zip. A layer may have no bytes at all. */
static int judge_start(const struct job *job, bool lax, struct error *err)
{
	if (err->code != ERR_INVALID_ARGUMENT)
		return -1;
	if (lax && job->done == 0)
		return 0;
	return fail(err, ERR_INVALID_ARGUMENT,
		    "it is not a tar (plain, gzip, zstd, xz or bzip2), or it is damaged");
}

static int apply_all(struct unpacker *unpacker, int tar, bool lax, struct error *err)
{
	struct archive_entry *header;
	struct reader *reader;
	struct item item;
	int result;

	if (reader_open_plain(unpacker->job, tar, lax, &reader, err) < 0)
		return judge_start(unpacker->job, lax, err);
	while ((result = reader_next_any(reader, &item.entry, &header, err)) > 0) {
		take_owner(unpacker, &item, header);
		unpacker->job->entries++;
		if ((result = apply(unpacker, &item, reader, err)) < 0 ||
		    (result = check_limits(unpacker->job, item.entry.path, err)) < 0)
			break;
	}
	reader_free(reader);
	return result;
}

static int tell_of_owners(const struct unpacker *unpacker, struct error *err)
{
	FilesReply reply = FILES_REPLY__INIT;
	char text[128];

	if (unpacker->renumbered == 0 || unpacker->job->channel < 0)
		return 0;
	(void)snprintf(text, sizeof text,
		       "owners and groups above %d became %d (nobody); entries affected: %" PRIu64,
		       IMAGE_IDS - 1, NOBODY, unpacker->renumbered);
	reply.kind_case = FILES_REPLY__KIND_NOTICE;
	reply.notice = text;
	return job_reply(unpacker->job, &reply, -1, err);
}

static void unpacker_done(struct unpacker *unpacker)
{
	tree_done(&unpacker->tree);
	spot_done(&unpacker->spot);
	unpacker->job->buffer = NULL;
}

int layer_unpack(struct job *job, const struct stack *stack, int tar, bool lax, struct error *err)
{
	int top = stack->count - 1, result;
	__attribute__((cleanup(unpacker_done))) struct unpacker unpacker = {
		job, TREE_INIT(stack->roots[top]), filler_new(tar), top, .spot = { stack },
	};

	if (!unpacker.filler)
		return fail(err, ERR_INTERNAL, "out of memory");
	job->buffer = unpacker.buffer;
	result = apply_all(&unpacker, tar, lax, err);
	if (filler_finish(unpacker.filler, err) < 0 || result < 0 ||
	    tree_finish(&unpacker.tree, err) < 0)
		return -1;
	return tell_of_owners(&unpacker, err);
}
