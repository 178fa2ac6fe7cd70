/* What sandboxes have used. A keeper's counts only rise, so storing one twice does no harm. */
#pragma once

#include "supervisor/daemon/instance.h"

/* Part of a transaction. */
void usage_store(const char *tenant, const char *sandbox, const Usage *usage);

/* Asks the keeper. Needs the lock. */
int usage_update(struct instance *instance, struct error *err);

/* As the last keeper that had mounted its volume found it, or 0. */
uint64_t usage_last_disk(const struct instance *instance);

/* Leaves only the tenant's totals of the sandboxes that have gone, with all their records. */
void usage_fold(const char *tenant);
