/*
 * The database. A change is safe from the daemon's death as soon as it is made, and from a power
 * cut within a second, or once store_flush() returns. No statement here ever waits for the disk.
 */
#pragma once

#include "supervisor/daemon/fiber.h"

#include <sqlite3.h>

/* A value for a statement's next parameter. */
struct value {
	enum { VALUE_END, VALUE_NUMBER, VALUE_TEXT, VALUE_BYTES, VALUE_MESSAGE } kind;
	const void *data;
	int64_t number;
};

#define SQL_NUMBER(x) ((struct value){ VALUE_NUMBER, NULL, (int64_t)(x) })
#define SQL_TEXT(x) ((struct value){ VALUE_TEXT, x })
#define SQL_BYTES(x, size) ((struct value){ VALUE_BYTES, x, (int64_t)(size) })
#define SQL_MESSAGE(x) ((struct value){ VALUE_MESSAGE, &(x)->base })
#define SQL_VALUES(...) ((const struct value[]){ __VA_ARGS__, { VALUE_END } })

int store_open(struct error *err) must_check;

/*
 * `sql` is a literal, and is compiled once. A statement for reading must be released before the
 * fiber next waits. It is NULL on failure, which store_next() takes for no rows.
 */
sqlite3_stmt *store_query(const char *sql, const struct value *values) must_check;
void store_release(sqlite3_stmt **rows);
#define auto_rows __attribute__((cleanup(store_release)))

bool store_next(sqlite3_stmt *rows);
const char *store_text(sqlite3_stmt *rows, int column);
void *store_message(sqlite3_stmt *rows, int column, const ProtobufCMessageDescriptor *type);

/* The first column of the first row, or 0. */
int64_t store_number(const char *sql, const struct value *values);

/* Changes between these two happen together or not at all. No fiber may wait meanwhile. */
void store_begin(void);
void store_change(const char *sql, const struct value *values);
int store_commit(struct error *err);

int store_flush(struct error *err) must_check;

/* Fails unless a change can be made now, and earlier ones have been reaching the disk. */
int store_check(struct error *err) must_check;

/* For long reading, in fiber_offload(): a connection and a statement of the caller's own. */
struct reader {
	sqlite3 *database;
	sqlite3_stmt *rows;
};

sqlite3_stmt *store_read_apart(struct reader *reader, const char *sql, const struct value *values);
void store_reader_done(struct reader *reader);

/* Returns -1 if the reading failed, and otherwise ends it. */
int store_reader_check(struct reader *reader, struct error *err) must_check;
