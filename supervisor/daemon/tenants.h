/* What each tenant holds now. It is counted in memory, so it may be asked for often. */
#pragma once

#include "common/error.h"
#include "proto/host.pb-c.h"
#include "proto/policy.pb-c.h"

/*
 * Visits that tenant, or with "" all that are listed or hold anything, in the order of their names.
 * `visit` may wait. Stops if it fails.
 */
typedef int tenant_visitor(void *context, TenantSummary *summary, struct error *err);
int tenants_each(const Policy *policy, const char *tenant, tenant_visitor *visit, void *context,
		 struct error *err) must_check;

/* As the public interface shows one: 0 if the policy sets none. */
static inline uint64_t tenants_quota(uint64_t compiled)
{
	return compiled == UINT64_MAX ? 0 : compiled;
}
