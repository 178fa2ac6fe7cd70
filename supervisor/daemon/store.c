#include "supervisor/daemon/store.h"

#include "common/paths.h"
#include "supervisor/daemon/counters.h"
#include "supervisor/daemon/log.h"

#include <fcntl.h>

#define DATABASE DAEMON_DIR "/cubby.db"
#define FLUSH_MS 1000
#define STUCK_MS 60000
#define CHECKPOINT_PAGES 4000
#define MAX_LOG_PAGES 16000 /* If writes never pause, the main thread must finish a checkpoint. */
#define MAX_STATEMENTS 96

static const char format_1[] =
	"BEGIN;"
	"CREATE TABLE sandboxes (id TEXT PRIMARY KEY, stored BLOB);"
	"CREATE TABLE commands (sandbox TEXT, id INTEGER, background INTEGER, ended INTEGER,"
	" stored BLOB, PRIMARY KEY (sandbox, id)) WITHOUT ROWID;"
	"CREATE TABLE outputs (sandbox TEXT, command INTEGER, frames BLOB,"
	" PRIMARY KEY (sandbox, command));"
	"CREATE TRIGGER forget_output AFTER DELETE ON commands BEGIN"
	" DELETE FROM outputs WHERE sandbox = old.sandbox AND command = old.id; END;"
	"CREATE TABLE audit (id INTEGER PRIMARY KEY, time INTEGER, tenant TEXT, sandbox TEXT,"
	" agent TEXT, operation TEXT, outcome TEXT, record BLOB);"
	"CREATE INDEX audit_by_time ON audit (time, tenant);"
	"CREATE INDEX audit_by_sandbox ON audit (sandbox, time);"
	"CREATE TABLE intents (id INTEGER PRIMARY KEY, record BLOB);"
	"CREATE TABLE trails (tenant TEXT, began INTEGER, taken INTEGER, PRIMARY KEY (tenant, began));"
	"CREATE TABLE usage (tenant TEXT, sandbox TEXT, since INTEGER, run INTEGER,"
	" cpu INTEGER, peak INTEGER, disk INTEGER, sent INTEGER, received INTEGER,"
	" PRIMARY KEY (tenant, sandbox, since)) WITHOUT ROWID;"
	"PRAGMA user_version = 1;"
	"COMMIT";

static const char format_2[] = "BEGIN;"
			       "CREATE TABLE tokens (id TEXT PRIMARY KEY, stored BLOB);"
			       "CREATE INDEX audit_by_tenant ON audit (tenant);"
			       "PRAGMA user_version = 2;"
			       "COMMIT";

static const char format_3[] = "BEGIN;"
			       "CREATE TABLE snapshot_names (id TEXT PRIMARY KEY, tenant TEXT,"
			       " name TEXT, UNIQUE (tenant, name));"
			       "PRAGMA user_version = 3;"
			       "COMMIT";

static const char format_4[] = "BEGIN;"
			       "CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT);"
			       "PRAGMA user_version = 4;"
			       "COMMIT";

/* A tenant's totals only rise, so they outlast its rows of `usage`. */
static const char format_5[] =
	"BEGIN;"
	"DROP INDEX audit_by_tenant;"
	"CREATE TABLE audit_blocks (last_id INTEGER PRIMARY KEY, from_time INTEGER,"
	" to_time INTEGER, marks BLOB);"
	"CREATE TABLE usage_totals (tenant TEXT PRIMARY KEY, run INTEGER, cpu INTEGER,"
	" peak INTEGER, sent INTEGER, received INTEGER) WITHOUT ROWID;"
	"INSERT INTO usage_totals SELECT tenant, total(run), total(cpu), max(peak), total(sent),"
	" total(received) FROM usage GROUP BY tenant;"
	"DELETE FROM usage WHERE sandbox = '';"
	"CREATE TRIGGER usage_added AFTER INSERT ON usage BEGIN"
	" INSERT INTO usage_totals VALUES (new.tenant, new.run, new.cpu, new.peak, new.sent,"
	" new.received) ON CONFLICT DO UPDATE SET run = run + new.run, cpu = cpu + new.cpu,"
	" peak = max(peak, new.peak), sent = sent + new.sent, received = received + new.received;"
	" END;"
	"CREATE TRIGGER usage_raised AFTER UPDATE ON usage BEGIN"
	" UPDATE usage_totals SET run = run + new.run - old.run, cpu = cpu + new.cpu - old.cpu,"
	" peak = max(peak, new.peak), sent = sent + new.sent - old.sent,"
	" received = received + new.received - old.received WHERE tenant = new.tenant; END;"
	"PRAGMA user_version = 5;"
	"COMMIT";

/* Each leads from the format before it, whole or not at all. A new database goes through all. */
static const char *const migrations[] = { format_1, format_2, format_3, format_4, format_5 };
#define FORMAT ((int64_t)ARRAY_LEN(migrations))

static sqlite3 *database, *checkpointer;
static int log_fd = -1, log_pages, first_failure;
static uint64_t commits, flushed;
static int64_t flush_due = NO_DEADLINE; /* Past while flushing fails, or is stuck. */
static struct waiters changed, overgrown;

static struct {
	const char *sql;
	sqlite3_stmt *statement;
} statements[MAX_STATEMENTS];

static int store_failed(int code, struct error *err)
{
	counters.store_failures++;
	log_event(LOG_ERR, "store_failed", NULL, DATABASE ": %s", sqlite3_errstr(code));
	if (code == SQLITE_FULL)
		return fail(
			err, ERR_LIMIT_REACHED,
			"the host's disk is full, so this cannot be recorded; destroy a sandbox, "
			"or ask the admin for room");
	return fail(err, ERR_UNAVAILABLE, "the daemon's database failed (%s); tell the admin",
		    sqlite3_errstr(code));
}

static int bind_one(sqlite3_stmt *statement, int index, const struct value *value)
{
	uint8_t *packed;
	size_t size;

	if (value->kind == VALUE_NUMBER)
		return sqlite3_bind_int64(statement, index, value->number);
	if (value->kind == VALUE_TEXT)
		return sqlite3_bind_text(statement, index, value->data, -1, SQLITE_STATIC);
	if (value->kind == VALUE_BYTES)
		return sqlite3_bind_blob64(statement, index, value->data, (uint64_t)value->number,
					   SQLITE_STATIC);
	size = protobuf_c_message_get_packed_size(value->data);
	packed = malloc(size + 1);
	if (!packed)
		return SQLITE_NOMEM;
	return sqlite3_bind_blob64(statement, index, packed,
				   protobuf_c_message_pack(value->data, packed), free);
}

static sqlite3_stmt *bind_all(sqlite3_stmt *statement, const struct value *values)
{
	for (int i = 0; statement && values && values[i].kind != VALUE_END; i++)
		if (bind_one(statement, i + 1, &values[i]) != SQLITE_OK)
			return NULL;
	return statement;
}

sqlite3_stmt *store_query(const char *sql, const struct value *values)
{
	size_t i = 0;

	while (i < MAX_STATEMENTS - 1 && statements[i].sql && statements[i].sql != sql)
		i++;
	if (!statements[i].sql && sqlite3_prepare_v3(database, sql, -1, SQLITE_PREPARE_PERSISTENT,
						     &statements[i].statement, NULL) == SQLITE_OK)
		statements[i].sql = sql;
	return statements[i].sql == sql ? bind_all(statements[i].statement, values) : NULL;
}

void store_release(sqlite3_stmt **rows)
{
	if (!*rows)
		return;
	(void)sqlite3_reset(*rows);
	(void)sqlite3_clear_bindings(*rows);
	*rows = NULL;
}

bool store_next(sqlite3_stmt *rows)
{
	return rows && sqlite3_step(rows) == SQLITE_ROW;
}

const char *store_text(sqlite3_stmt *rows, int column)
{
	const char *text = (const char *)sqlite3_column_text(rows, column);

	return text ? text : "";
}

void *store_message(sqlite3_stmt *rows, int column, const ProtobufCMessageDescriptor *type)
{
	const uint8_t *packed = sqlite3_column_blob(rows, column);

	return protobuf_c_message_unpack(type, NULL, (size_t)sqlite3_column_bytes(rows, column),
					 packed);
}

int64_t store_number(const char *sql, const struct value *values)
{
	auto_rows sqlite3_stmt *rows = store_query(sql, values);

	return store_next(rows) ? sqlite3_column_int64(rows, 0) : 0;
}

void store_change(const char *sql, const struct value *values)
{
	auto_rows sqlite3_stmt *statement = first_failure ? NULL : store_query(sql, values);
	int result = statement ? sqlite3_step(statement) : SQLITE_NOMEM;

	if (!first_failure && result != SQLITE_DONE)
		first_failure = result;
}

void store_begin(void)
{
	first_failure = 0;
	store_change("BEGIN IMMEDIATE", NULL);
}

int store_commit(struct error *err)
{
	store_change("COMMIT", NULL);
	if (!first_failure)
		return 0;
	(void)sqlite3_exec(database, "ROLLBACK", NULL, NULL, NULL);
	return store_failed(first_failure, err);
}

static int on_commit(void *context, sqlite3 *connection, const char *name, int pages)
{
	(void)context;
	if (commits++ == flushed)
		fiber_wake(&changed);
	log_pages = pages;
	if (pages > MAX_LOG_PAGES / 2)
		fiber_wake(&overgrown);
	if (pages > MAX_LOG_PAGES)
		(void)sqlite3_wal_checkpoint(connection, name);
	return SQLITE_OK;
}

static void sync_log(void *ret_errno)
{
	*(int *)ret_errno = fdatasync(log_fd) < 0 ? errno : 0;
}

/* Not a checkpoint: the write after one restarts the log, and that does wait for the disk. */
int store_flush(struct error *err)
{
	uint64_t upto = commits;
	int cause = 0;

	if (flushed < upto)
		fiber_offload(sync_log, &cause);
	if (cause)
		return store_failed(cause == ENOSPC ? SQLITE_FULL : SQLITE_IOERR, err);
	if (flushed < upto)
		flushed = upto;
	return 0;
}

/* The change comes to nothing, but it is written to the log like any other. */
int store_check(struct error *err)
{
	store_begin();
	store_change("INSERT INTO intents VALUES (0, NULL)", NULL);
	store_change("DELETE FROM intents WHERE id = 0", NULL);
	if (store_commit(err) < 0)
		return -1;
	if (deadline_left_ms(flush_due) == 0)
		return fail(err, ERR_UNAVAILABLE, "the disk has not taken the database's changes");
	return 0;
}

static void checkpoint(void *unused)
{
	(void)unused;
	(void)sqlite3_wal_checkpoint(checkpointer, NULL);
}

static void keep_flushing(void *unused)
{
	struct error err;

	for ((void)unused;; (void)fiber_wait(&overgrown, NULL, 0, deadline_in(FLUSH_MS))) {
		if (commits == flushed)
			(void)fiber_wait(&changed, NULL, 0, NO_DEADLINE);
		fiber_sleep(FLUSH_MS / 10); /* Let the call that woke this finish first. */
		flush_due = deadline_in(STUCK_MS);
		flush_due = store_flush(&err) < 0 ? 0 : NO_DEADLINE;
		if (log_pages > CHECKPOINT_PAGES)
			fiber_offload(checkpoint, NULL);
	}
}

static int connect_to(sqlite3 **ret, int mode, const char *settings)
{
	int result = sqlite3_open_v2(DATABASE, ret, mode | SQLITE_OPEN_NOMUTEX, NULL);

	if (result == SQLITE_OK)
		result = sqlite3_busy_timeout(*ret, 5000);
	return result == SQLITE_OK ? sqlite3_exec(*ret, settings, NULL, NULL, NULL) : result;
}

int store_open(struct error *err)
{
	static const char settings[] = "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;"
				       "PRAGMA secure_delete = FAST";
	int result = connect_to(&database, SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE, settings);
	int64_t format = result == SQLITE_OK ? store_number("PRAGMA user_version", NULL) : 0;

	if (format < 0 || format > FORMAT)
		return fail(err, ERR_INVALID_STATE, "a newer Cubby wrote " DATABASE "; upgrade");
	while (result == SQLITE_OK && format < FORMAT)
		result = sqlite3_exec(database, migrations[format++], NULL, NULL, NULL);
	if (result == SQLITE_OK)
		result = connect_to(&checkpointer, SQLITE_OPEN_READWRITE, settings);
	if (result != SQLITE_OK)
		return fail(err, ERR_UNAVAILABLE, "cannot open " DATABASE ": %s",
			    sqlite3_errstr(result));
	(void)sqlite3_wal_hook(database, on_commit, NULL);
	commits = 1; /* The last daemon may not have flushed its own. */
	log_fd = open(DATABASE "-wal", O_RDONLY | O_CLOEXEC);
	if (log_fd < 0 || fiber_start(keep_flushing, NULL) < 0)
		return fail(err, ERR_UNAVAILABLE, "cannot open the log of " DATABASE ": %m");
	return 0;
}

sqlite3_stmt *store_read_apart(struct reader *reader, const char *sql, const struct value *values)
{
	if (!reader->database)
		(void)connect_to(&reader->database, SQLITE_OPEN_READONLY, "PRAGMA cache_size = 64");
	(void)sqlite3_finalize(reader->rows);
	(void)sqlite3_prepare_v2(reader->database, sql, -1, &reader->rows, NULL);
	return bind_all(reader->rows, values);
}

int store_reader_check(struct reader *reader, struct error *err)
{
	int result = reader->rows ? sqlite3_reset(reader->rows) : SQLITE_CANTOPEN;

	return result == SQLITE_OK ? 0 : store_failed(result, err);
}

void store_reader_done(struct reader *reader)
{
	(void)sqlite3_finalize(reader->rows);
	(void)sqlite3_close(reader->database);
}
