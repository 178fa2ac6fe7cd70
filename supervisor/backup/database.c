/* cubbyd's database is the user cubby's to write, so SQLite reads it only as that user. */
#include "supervisor/backup/backup.h"

#include "proto/state.pb-c.h"

#include <ftw.h>
#include <grp.h>
#include <pwd.h>
#include <signal.h>
#include <sqlite3.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/prctl.h>

#define BUSY_MS 30000
#define NS_PER_MS 1000000
#define EXIT_IN_USE 3

static uid_t daemon_uid;
static gid_t daemon_gid;

static void find_user(void)
{
	const struct passwd *user = getpwnam(DAEMON_USER);

	if (!user || user->pw_uid == 0)
		step_fail(ERR_UNAVAILABLE,
			  "there is no user " DAEMON_USER "; run " LIBEXEC_DIR "/setup");
	daemon_uid = user->pw_uid;
	daemon_gid = user->pw_gid;
}

bool database_user_owns(const struct stat *status)
{
	if (!daemon_uid)
		find_user();
	return status->st_uid == daemon_uid;
}

static void check(int result)
{
	if (result != SQLITE_OK && result != SQLITE_DONE)
		step_fail(result == SQLITE_FULL ? ERR_DISK_FULL : ERR_UNAVAILABLE,
			  "cannot read or copy the daemon's database: %s", sqlite3_errstr(result));
}

/* It gives up root's terminal and folder too. A change of ids clears the parent's death signal. */
static void become_daemon(void)
{
	find_user();
	if (setsid() < 0 || chdir("/") < 0 || setgroups(0, NULL) < 0 ||
	    setresgid(daemon_gid, daemon_gid, daemon_gid) < 0 ||
	    setresuid(daemon_uid, daemon_uid, daemon_uid) < 0 || prctl(PR_SET_DUMPABLE, 0) < 0 ||
	    prctl(PR_SET_PDEATHSIG, SIGKILL) < 0)
		step_must(-1, "become the user " DAEMON_USER);
}

static sqlite3 *open_as_daemon(const char *path, int mode)
{
	sqlite3 *database = NULL;

	become_daemon();
	check(sqlite3_open_v2(path, &database, mode, NULL));
	check(sqlite3_busy_timeout(database, BUSY_MS));
	return database;
}

/* The child has said why it failed. */
static int await_child(pid_t child)
{
	const int status = step_await(child);

	if (status != EXIT_FAILURE)
		return status;
	if (step_undo)
		step_undo();
	_exit(EXIT_FAILURE);
}

enum verdict { UNCHANGED, CHANGED, DROPPED };
typedef enum verdict visitor(void *message, void *context);

static void change_row(sqlite3 *database, const char *table, int64_t row,
		       const ProtobufCMessage *message)
{
	const size_t size = message ? protobuf_c_message_get_packed_size(message) : 0;
	auto_arena struct arena arena = { 0 };
	uint8_t *packed = arena_alloc(&arena, size);
	const char *sql = message ? arena_printf(&arena, "UPDATE %s SET stored = ?2", table)
				  : arena_printf(&arena, "DELETE FROM %s", table);
	sqlite3_stmt *change;

	check(sqlite3_prepare_v2(database, arena_printf(&arena, "%s WHERE rowid = ?1", sql), -1,
				 &change, NULL));
	check(sqlite3_bind_int64(change, 1, row));
	if (message)
		check(sqlite3_bind_blob64(change, 2, packed,
					  protobuf_c_message_pack(message, packed), SQLITE_STATIC));
	check(sqlite3_step(change));
	check(sqlite3_finalize(change));
}

/* An earlier format may lack the table. A row that does not parse is cubbyd's to report. */
static void visit_rows(sqlite3 *database, const char *table, const ProtobufCMessageDescriptor *type,
		       visitor *visit, void *context)
{
	sqlite3_stmt *rows;
	int result = sqlite3_prepare_v2(
		database, step_format("SELECT rowid, stored FROM %s", table), -1, &rows, NULL);

	if (result == SQLITE_ERROR)
		return;
	check(result);
	while (sqlite3_step(rows) == SQLITE_ROW) {
		const uint8_t *packed = sqlite3_column_blob(rows, 1);
		auto_message ProtobufCMessage *message = protobuf_c_message_unpack(
			type, NULL, (size_t)sqlite3_column_bytes(rows, 1), packed);
		const enum verdict verdict = message ? visit(message, context) : UNCHANGED;

		if (verdict != UNCHANGED)
			change_row(database, table, sqlite3_column_int64(rows, 0),
				   verdict == CHANGED ? message : NULL);
	}
	check(sqlite3_finalize(rows));
}

/* Users by the ids that they had when the backup was made. */
struct users {
	struct user {
		uid_t uid;
		char *name;
	} * all;
	size_t count;
};

static const char *name_of(const struct users *users, uid_t uid)
{
	for (size_t i = 0; i < users->count; i++)
		if (users->all[i].uid == uid)
			return users->all[i].name;
	return NULL;
}

static void remember(struct users *users, const struct passwd *entry)
{
	const struct user user = { entry->pw_uid, step_format("%s", entry->pw_name) };

	arena_push(&step_arena, users->all, users->count, user);
}

static enum verdict note_maker(void *message, void *users)
{
	const StoredToken *token = message;
	const struct passwd *maker = name_of(users, token->uid) ? NULL : getpwuid(token->uid);

	if (maker) {
		remember(users, maker);
		step_must(dprintf(CHANNEL_FD, "%s:x:%u:0:::\n", maker->pw_name, maker->pw_uid),
			  "list the tokens' makers");
	}
	return UNCHANGED;
}

/* One step, and so one transaction. Under a write-ahead log that holds up no writer. */
static _Noreturn void copy(const char *path)
{
	sqlite3 *source, *target = NULL;
	sqlite3_backup *backup;

	check(sqlite3_open_v2(path, &target, SQLITE_OPEN_READWRITE, NULL));
	check(sqlite3_exec(target, "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF", NULL,
			   NULL, NULL));
	(void)unlink(path);
	source = open_as_daemon(DAEMON_DIR DATABASE, SQLITE_OPEN_READONLY);
	backup = sqlite3_backup_init(target, "main", source, "main");
	check(backup ? sqlite3_backup_step(backup, -1) : sqlite3_errcode(target));
	check(sqlite3_backup_finish(backup));
	visit_rows(source, "tokens", &stored_token__descriptor, note_maker, &(struct users){ 0 });
	_exit(EXIT_SUCCESS);
}

struct database_copy database_copy(const char *spool)
{
	struct database_copy made = { -1, -1 };
	char *path;
	pid_t child;

	if (access(DAEMON_DIR DATABASE, F_OK) < 0 && errno == ENOENT)
		return made;
	made.users = (int)step_must(memfd_create(USERS, MFD_CLOEXEC), "list the tokens' makers");
	made.file = step_spool(spool, &path);
	if ((child = step_fork(made.users)) == 0)
		copy(path);
	(void)await_child(child);
	return made;
}

static enum verdict leave_in_use(void *message, void *context)
{
	(void)message, (void)context;
	_exit(EXIT_IN_USE);
}

bool database_is_in_use(void)
{
	pid_t child;

	if (access(DAEMON_DIR DATABASE, F_OK) < 0 && errno == ENOENT)
		return false;
	if ((child = step_fork(-1)) > 0)
		return step_await(child) != EXIT_SUCCESS;
	visit_rows(open_as_daemon(DAEMON_DIR DATABASE, SQLITE_OPEN_READONLY), "tokens",
		   &stored_token__descriptor, leave_in_use, NULL);
	_exit(EXIT_SUCCESS);
}

/* A token has its maker's rights, and here that number may be somebody else's. */
static enum verdict mend_token(void *message, void *users)
{
	StoredToken *token = message;
	const char *name = name_of(users, token->uid);
	const struct passwd *maker = name ? getpwnam(name) : NULL;

	if (token->uid == 0 || !token->view)
		return UNCHANGED;
	if (maker && maker->pw_uid != 0) {
		token->uid = maker->pw_uid;
		return CHANGED;
	}
	text_say("revoked: token %s of the tenant %s, whose maker %s is no user here",
		 token->view->id, token->view->tenant, name ?: step_format("%u", token->uid));
	return DROPPED;
}

/* cubbyd clears away one that is not acknowledged, and finds one in memory lost. */
static enum verdict mend_sandbox(void *message, void *keep_until_ns)
{
	const int64_t until_ns = *(int64_t *)keep_until_ns;
	StoredSandbox *stored = message;
	Sandbox *view = stored->view;

	if (!view || !view->spec || view->spec->in_memory || view->state == SANDBOX__STATE__LOST)
		return UNCHANGED;
	if (faccessat(CHANNEL_FD, view->id, F_OK, 0) < 0) {
		step_must(errno == ENOENT ? 0 : -1, "find the record of sandbox %s", view->id);
		stored->acknowledged = false;
	} else if (view->kept_until_ns) {
		view->kept_until_ns = MAX(view->kept_until_ns, until_ns);
	} else {
		view->spec->retention_ms = (uint64_t)MAX((int64_t)view->spec->retention_ms,
							 (until_ns - view->expires_ns) / NS_PER_MS);
	}
	return CHANGED;
}

static _Noreturn void mend(int64_t keep_until_ns)
{
	FILE *list = fopen(STAGING_DIR "/" USERS, "re");
	struct users users = { 0 };
	sqlite3 *database;

	for (const struct passwd *entry; list && (entry = fgetpwent(list));)
		remember(&users, entry);
	if (list)
		(void)fclose(list);
	database = open_as_daemon(STAGING_DIR "/daemon" DATABASE, SQLITE_OPEN_READWRITE);
	check(sqlite3_exec(database, "PRAGMA secure_delete = FAST; BEGIN", NULL, NULL, NULL));
	visit_rows(database, "tokens", &stored_token__descriptor, mend_token, &users);
	visit_rows(database, "sandboxes", &stored_sandbox__descriptor, mend_sandbox,
		   &keep_until_ns);
	check(sqlite3_exec(database, "COMMIT", NULL, NULL, NULL));
	check(sqlite3_close(database));
	_exit(EXIT_SUCCESS);
}

static int give_away(const char *path, const struct stat *status, int type, struct FTW *place)
{
	(void)status, (void)type, (void)place;
	return lchown(path, daemon_uid, daemon_gid);
}

void database_mend(int64_t keep_until_ns)
{
	auto_close int lasting = step_open(AT_FDCWD, IN_TOP(LASTING_DIR));
	pid_t child;

	find_user();
	/* From the inside out, so that the user can reach nothing until all is done. */
	step_must(nftw(IN_TOP(DAEMON_DIR), give_away, 8, FTW_DEPTH | FTW_PHYS),
		  "give the daemon its files");
	if (access(IN_TOP(DAEMON_DIR DATABASE), F_OK) < 0)
		return;
	step_must(fchmod(lasting, 0755), "show the daemon its records");
	if ((child = step_fork(lasting)) == 0)
		mend(keep_until_ns);
	(void)await_child(child);
}
