/*
 * cubby-backup, and what cubby-restore shares with it. docs/backup.md has the format. Each runs as
 * root and does one job, so a step that fails ends it.
 */
#pragma once

#include "common/error.h"
#include "common/fs.h"
#include "common/paths.h"
#include "common/text.h"
#include "policy/compiler/source.h"
#include "proto/frame.h"

#include <sys/file.h>
#include <sys/stat.h>

#define BACKUP_FORMAT 1

/* In an archive these two are at the top, beside etc/ and the folders of TOP_DIR. */
#define MANIFEST "cubby-backup"
#define USERS "users"

#define TOP_DIR "/var/lib/cubby"
#define IN_TOP(path) ((path) + sizeof TOP_DIR)
#define STAGING_DIR TOP_DIR "/.restoring"
#define DATABASE "/cubby.db"

/* save.c */
void save_all(const char *file, const char *spool);

/* steps.c */
void step_begin(const char *command);
_Noreturn void step_misuse(const char *what);
/* Returns the one operand, which may be - for that standard stream. */
const char *step_file(char **operands, int stream);
/* Refuses all but root. Backups share the lock, which lasts as long as the process. */
void step_take_turn(int how);
/* Returns an empty file with no name. With ret_path it has one, which the caller removes. */
int step_spool(const char *folder, char **ret_path);
extern struct arena step_arena;
#define step_format(...) arena_printf(&step_arena, __VA_ARGS__)
extern void (*step_undo)(void); /* Called before a failure ends the process. */
_Noreturn void step_fail(enum error_code code, const char *format, ...) printf_like(2, 3);
/* Returns `result`, or if that is negative fails with "cannot ..." and errno's text. */
int64_t step_must(int64_t result, const char *format, ...) printf_like(2, 3);
/* Returns -1 only if there is no such thing. It follows no link, and waits for no pipe. */
int step_open(int dir, const char *path);
/* Returns once it has the lock, which lasts as long as the descriptor. */
int step_lock(const char *folder);
/* The names in a folder that do not start with a dot, ending with NULL. `folder` may be -1. */
char **step_list(int folder);
/* The child has only standard error and `keep`, if any, as CHANNEL_FD. It dies with this process.
 */
pid_t step_fork(int keep);
/* Returns the child's exit status. */
int step_await(pid_t child);

/* packer.c: the one archive that this process writes. */
void packer_start(int fd);
void packer_add_bytes(const char *name, const void *data, size_t size);
/* A plain file, as long as `status` says. Its holes take no time and no room. */
void packer_add_file(const char *name, int fd, const struct stat *status);
/* A folder that nothing changes, with owners, attributes and every kind of file. */
void packer_add_tree(const char *name, int folder);
void packer_finish(void);

/* extents.c */
struct extent {
	off_t start, end;
};
/* Moves on to the next stretch of data. It starts zeroed. */
bool extent_next(int fd, off_t size, struct extent *extent);
/* Takes a piece off its front. The bytes last until the next call. */
const void *extent_read(int fd, struct extent *extent, size_t *ret_size);

/* volumes.c */
/* `sandbox` is the one that may be writing to it, or NULL for a snapshot or a named workspace. */
void volumes_add(const char *name, int image, const char *sandbox, const char *spool);

/* database.c */
struct database_copy {
	int file, users; /* Both -1 if there is no database. */
};
struct database_copy database_copy(const char *spool);
bool database_user_owns(const struct stat *status);
bool database_is_in_use(void);
/* Gives the staged folder to the user cubby, and fits its database to this host and this day. */
void database_mend(int64_t keep_until_ns);
