#pragma once

#include "supervisor/daemon/instance.h"

/*
 * For create: narrows the call's sandbox, which is locked and has run nothing yet. NULL rules leave
 * it as its spec has it.
 */
int network_narrow_new(struct call *call, const NetworkRules *rules, struct error *err) must_check;
