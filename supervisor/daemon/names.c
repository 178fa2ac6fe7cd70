#include "supervisor/daemon/names.h"

#include "supervisor/daemon/store.h"

#include <stdio.h>

int names_resolve(const char *tenant, const char *text, char ret[ID_LENGTH + 1], struct error *err)
{
	auto_rows sqlite3_stmt *rows = NULL;
	char name[SNAPSHOT_NAME_SIZE];

	if (!snapshot_name_parse(text, tenant, name))
		return fail(err, ERR_NOT_FOUND,
			    "there is no such snapshot; `cubby snapshot ls` lists yours");
	if (!rule_is_id(name))
		rows = store_query("SELECT id FROM snapshot_names WHERE tenant = ? AND name = ?",
				   SQL_VALUES(SQL_TEXT(tenant), SQL_TEXT(name)));
	if (!rule_is_id(name) && !store_next(rows))
		return fail(err, ERR_NOT_FOUND,
			    "there is no snapshot \"%s\"; `cubby snapshot ls` lists yours", name);
	(void)snprintf(ret, ID_LENGTH + 1, "%.*s", ID_LENGTH, rows ? store_text(rows, 0) : name);
	return 0;
}

char *names_find(const Stored *snapshot, char ret[SNAPSHOT_NAME_SIZE])
{
	auto_rows sqlite3_stmt *rows = store_query("SELECT name FROM snapshot_names WHERE id = ?",
						   SQL_VALUES(SQL_TEXT(snapshot->id)));

	(void)snprintf(ret, SNAPSHOT_NAME_SIZE, "%s", store_next(rows) ? store_text(rows, 0) : "");
	return ret;
}

int names_give(const Stored *snapshot, const char *name, struct error *err)
{
	store_begin();
	store_change(
		"REPLACE INTO snapshot_names VALUES (?, ?, ?)",
		SQL_VALUES(SQL_TEXT(snapshot->id), SQL_TEXT(snapshot->tenant), SQL_TEXT(name)));
	return store_commit(err) < 0 ? -1 : store_flush(err);
}

void names_forget(const char *id)
{
	struct error ignored;

	store_begin();
	store_change("DELETE FROM snapshot_names WHERE id = ?", SQL_VALUES(SQL_TEXT(id)));
	(void)store_commit(&ignored);
}
