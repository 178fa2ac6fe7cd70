/* How brokers reach the world: `resolvers` and `upstream_proxy`. */
#pragma once

#include "policy/compiler/schema.h"

/* Fills in reading->policy->uplink. */
void uplink_read(struct reading *reading);
