#include "policy/compiler/blanks.h"

#include "common/fs.h"
#include "common/text.h"
#include "policy/file.h"
#include "policy/units.h"

#include <inttypes.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <sys/wait.h>

#define BLOCK 4096
#define BYTES_PER_INODE (8 * KIB)
#define MIN_INODES 1024

/* Writing this many zeros costs less than starting another write. */
#define MAX_GAP (16 * BLOCK)

/* Below this, mkfs makes its smallest journal, of 4 MiB. */
#define FULL_JOURNAL_FROM (128 * MIB)
#define FULL_JOURNAL "-Jsize=16"

/*
 * "none" first, so that no default of this host's e2fsprogs gets in. uninit_bg leaves unused groups
 * zero. No backups or checksums: those are for a failing disk. What makes a crash safe is the
 * journal, which a one-shot volume does without, since it is never mounted after one.
 */
#define FEATURES                                                                                 \
	"none,extent,flex_bg,sparse_super,sparse_super2,uninit_bg,filetype,dir_index,dir_nlink," \
	"ext_attr,extra_isize,large_file,huge_file"
/* Keeps the bitmaps of 32 GiB side by side, so that a large volume too takes few writes. */
#define FLEX_GROUPS "-G256"
#define EXTENDED "num_backup_sb=0,assume_storage_prezeroed=1,root_owner=0:0,no_copy_xattrs"

/* The image is the child's standard input, so it never has a name that could be left behind. */
static _Noreturn void exec_mkfs(int image, int messages, const Blank *blank, char *skeleton)
{
	static const char *const programs[] = { "/usr/sbin/mkfs.ext4", "/sbin/mkfs.ext4",
						"/usr/bin/mkfs.ext4" };
	/* Told of a configuration file that does not exist, it uses its built-in one. */
	char *environment[] = { "MKE2FS_CONFIG=/proc/self/none", "LC_ALL=C", NULL };
	char *features = blank->journalled ? FEATURES ",has_journal" : FEATURES;
	char *journal = blank->journalled && blank->size >= FULL_JOURNAL_FROM ? FULL_JOURNAL : NULL;
	char inodes[32];
	char *argv[] = { "mkfs.ext4", "-qF", "-Tdefault", "-b4096",
			 "-I256",     "-m0", FLEX_GROUPS, "-N",
			 inodes,      "-O",  features,	  "-E",
			 EXTENDED,    "-d",  skeleton,	  "/proc/self/fd/0",
			 journal,     NULL };

	(void)snprintf(inodes, sizeof inodes, "%" PRIu64,
		       MAX(blank->size / BYTES_PER_INODE, MIN_INODES));
	if (dup2(image, STDIN_FILENO) < 0 || dup2(messages, STDOUT_FILENO) < 0 ||
	    dup2(messages, STDERR_FILENO) < 0)
		_exit(126);
	for (size_t i = 0; i < ARRAY_LEN(programs); i++)
		(void)execve(programs[i], argv, environment);
	(void)dprintf(STDERR_FILENO, "it cannot be started; install e2fsprogs 1.47 or newer");
	_exit(127);
}

static int format_image(int image, const Blank *blank, char *skeleton, struct error *err)
{
	auto_close int messages = memfd_create("messages", MFD_CLOEXEC);
	char said[512] = "", size_text[UNITS_TEXT];
	pid_t child = messages < 0 || ftruncate(image, (off_t)blank->size) < 0 ? -1 : fork();
	int status = 0;

	if (child == 0)
		exec_mkfs(image, messages, blank, skeleton);
	if (child < 0 || waitpid(child, &status, 0) < 0 ||
	    pread(messages, said, sizeof said - 1, 0) < 0)
		return fail(err, ERR_INTERNAL, "make a blank volume: %m");
	if (status == 0)
		return 0;
	for (char *end = said; (end = strchr(end, '\n'));)
		*end = ' ';
	return fail(err, ERR_UNAVAILABLE, "mkfs.ext4 failed on a volume of %s: %s",
		    units_format_size(blank->size, size_text), said);
}

/* The top folders come with the image: making them would cost each start as much as mounting it. */
static int format_with_folders(int image, const Blank *blank, struct error *err)
{
	static const char *const folders[] = { VOLUME_TMP, VOLUME_HOME, VOLUME_WORKSPACE,
					       VOLUME_STAGING };
	size_t wanted = ARRAY_LEN(folders) - !blank->journalled;
	char skeleton[] = "/tmp/cubby-blank.XXXXXX";
	auto_close int dir = mkdtemp(skeleton) ? open(skeleton, O_PATH | O_CLOEXEC) : -1;
	size_t made = 0;
	int result;

	while (dir >= 0 && made < wanted && mkdirat(dir, folders[made], 0700) == 0)
		made++;
	result = made == wanted ? format_image(image, blank, skeleton, err)
				: fail(err, ERR_UNAVAILABLE, "cannot make a folder in /tmp: %m");
	while (made > 0)
		(void)unlinkat(dir, folders[--made], AT_REMOVEDIR);
	(void)rmdir(skeleton);
	return result;
}

static int add_block(struct arena *arena, Blank *blank, uint64_t offset, const char *block,
		     FILE *data)
{
	static const char zeros[MAX_GAP];
	Blank__Extent *last = blank->n_extents ? blank->extents[blank->n_extents - 1] : NULL;
	uint64_t gap = last ? offset - last->offset - last->length : 0;

	if (memcmp(block, zeros, BLOCK) == 0)
		return 0;
	if (!last || gap > MAX_GAP) {
		last = arena_alloc(arena, sizeof *last);
		blank__extent__init(last);
		last->offset = offset;
		last->source = (uint64_t)ftello(data);
		arena_push(arena, blank->extents, blank->n_extents, last);
		gap = 0;
	}
	last->length += gap + BLOCK;
	return fwrite(zeros, 1, gap, data) == gap && fwrite(block, BLOCK, 1, data) == 1 ? 0 : -1;
}

static int make_blank(struct arena *arena, Blank *blank, FILE *data, struct error *err)
{
	auto_close int image = memfd_create("blank", MFD_CLOEXEC);
	char block[BLOCK];
	off_t offset = 0;

	if (image < 0)
		return fail(err, ERR_INTERNAL, "make a blank volume: %m");
	if (format_with_folders(image, blank, err) < 0)
		return -1;
	for (; (offset = lseek(image, offset, SEEK_DATA)) >= 0; offset += BLOCK)
		if (pread(image, block, BLOCK, offset) != BLOCK ||
		    add_block(arena, blank, (uint64_t)offset, block, data) < 0)
			return fail(err, ERR_INTERNAL, "copy a blank volume: %m");
	return errno == ENXIO ? 0 : fail(err, ERR_INTERNAL, "read a blank volume: %m");
}

static int add_blank(struct arena *arena, Policy *policy, uint64_t size, bool journalled,
		     FILE *data, struct error *err)
{
	Blank *blank;

	for (size_t i = 0; i < policy->n_blanks; i++)
		if (policy->blanks[i]->size == size && policy->blanks[i]->journalled == journalled)
			return 0;
	blank = arena_alloc(arena, sizeof *blank);
	blank__init(blank);
	blank->size = size;
	blank->journalled = journalled;
	arena_push(arena, policy->blanks, policy->n_blanks, blank);
	return make_blank(arena, blank, data, err);
}

/* Whatever its own storage, it may have a named workspace or a snapshot. */
static int add_blanks_for(struct arena *arena, Policy *policy, const Spec *spec, FILE *data,
			  struct error *err)
{
	if (add_blank(arena, policy, MAX(spec->disk, JOURNAL_FROM), true, data, err) == 0)
		return spec->in_memory ? 0 : add_blank(arena, policy, spec->disk, false, data, err);
	if (!spec->in_memory || err->code != ERR_UNAVAILABLE)
		return -1;
	text_say("the spec %s can have no snapshot or named workspace, because %s", spec->name,
		 err->message);
	policy->n_blanks--;
	return 0;
}

int blanks_make(struct arena *arena, Policy *policy, FILE *data, struct error *err)
{
	policy->n_blanks = 0;
	for (size_t i = 0; i < policy->n_specs; i++)
		if (add_blanks_for(arena, policy, policy->specs[i], data, err) < 0)
			return -1;
	return 0;
}
