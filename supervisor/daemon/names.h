/*
 * The names that tenants give their snapshots. The launcher knows only ids, so a name can outlast a
 * snapshot that was removed with no daemon. It then leads to nothing, until it is given again.
 */
#pragma once

#include "policy/snapshot_name.h"
#include "supervisor/daemon/client.h"

/*
 * The id for which `text` stands, as one of the tenant's names or as an id. Whether that snapshot
 * exists is the launcher's to say. Fails with not_found if it can be neither.
 */
int names_resolve(const char *tenant, const char *text, char ret[ID_LENGTH + 1], struct error *err)
	must_check;

/* Empty if the snapshot has none. Returns `ret`. */
char *names_find(const Stored *snapshot, char ret[SNAPSHOT_NAME_SIZE]);

/* Takes the name, in normal form, from any other snapshot. Returns once that is on the disk. */
int names_give(const Stored *snapshot, const char *name, struct error *err) must_check;

void names_forget(const char *id);
