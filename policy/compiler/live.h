/* What the sandboxes that are running now still need of the policy. */
#pragma once

#include "common/error.h"
#include "proto/policy.pb-c.h"

/*
 * Fails with ERR_IN_USE if one of them has a spec or environment that the policy lacks. Otherwise
 * returns a descriptor, and no sandbox starts until that is closed.
 */
int live_check_and_hold(const Policy *policy, struct error *err) must_check;
