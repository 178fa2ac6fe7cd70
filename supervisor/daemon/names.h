/* The names that tenants give their snapshots. */
#pragma once

#include "supervisor/daemon/client.h"

/*
 * The id for which `text` stands, as one of the tenant's names or as an id. Whether that snapshot
 * exists is the launcher's to say. Fails with not_found if it can be neither.
 */
int names_resolve(const char *tenant, const char *text, char ret[ID_LENGTH + 1], struct error *err)
	must_check;
