/* What sandboxes have used. Keepers measure it; each one's counts only rise, so none counts twice.
 */
#pragma once

#include "supervisor/daemon/instance.h"

/* Part of a transaction. */
void usage_store(const char *tenant, const char *sandbox, const Usage *usage);

/* Asks the keeper. Needs the lock. */
int usage_update(struct instance *instance, struct error *err);

/* Leaves only the tenant's totals of the sandboxes that had gone by then. */
void usage_fold(const char *tenant, int64_t until_ns);
