/* What sandboxes have used. A keeper's counts only rise, so storing one twice does no harm. */
#pragma once

#include "supervisor/daemon/instance.h"
#include "supervisor/daemon/store.h"

/* Part of a transaction. */
void usage_store(const char *tenant, const char *sandbox, const Usage *usage);

/* Asks the keeper. Needs the lock. */
int usage_update(struct instance *instance, struct error *err);

/* As the last keeper that had mounted its volume found it, or 0. */
uint64_t usage_last_disk(struct instance *instance);

uint64_t usage_last_memory(const struct instance *instance);

/* From the columns after the first: run, cpu, peak, disk, sent, received and since. */
Usage usage_from_row(sqlite3_stmt *row);

/*
 * Visits that tenant's totals as last measured, or with "" every tenant's, in the order of their
 * names. They lack `stored`. `visit` may wait. Stops if it fails.
 */
typedef int usage_visitor(void *context, UsageLine *total, struct error *err);
int usage_each_total(const char *only, usage_visitor *visit, void *context, struct error *err)
	must_check;

/* Leaves only the tenant's totals of the sandboxes that have gone, with all their records. */
void usage_fold(const char *tenant);
