/* Who a caller is to the policy, and what that tenant may use. The launcher and cubbyd share it. */
#pragma once

#include "policy/file.h"
#include "policy/rules.h"

struct caller {
	uid_t uid;
	gid_t gid;
	gid_t *groups;
	int n_groups;
};

struct grants {
	char tenant[NAME_MAX_LENGTH + 1];
	const Tenant *listed; /* NULL for root and local tenants, who are granted everything. */
};

bool grants_in_group(const struct caller *caller, gid_t gid);

/* `name` is "" for the caller's own tenant. Root may name any. */
int grants_choose(const Policy *policy, const struct caller *caller, const char *name,
		  struct grants *ret, struct error *err) must_check;

enum grant_kind { GRANT_SPEC, GRANT_ENVIRONMENT, GRANT_TEMPLATE, GRANT_FOLDER, GRANT_SKILL };

/* The policy's entry, or NULL. The error is the same whether or not an ungranted name exists. */
void *grants_find(const Policy *policy, const struct grants *grants, enum grant_kind kind,
		  const char *name, struct error *err) must_check;

/* Whether the entry of the policy's that has this name is granted. */
bool grants_include(const struct grants *grants, enum grant_kind kind, const char *name);

/* The key whose value the compiler would not have accepted, or NULL. */
const char *grants_malformed_key(const Template *template);

/* For a tenant's own template, which no compiler has checked. */
int grants_check_template(const Policy *policy, const struct grants *grants,
			  const Template *template, struct error *err) must_check;
