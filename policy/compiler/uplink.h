/* How brokers reach the world: `resolvers` and `upstream_proxy`. */
#pragma once

#include "policy/compiler/schema.h"

/* Returns them in the arena. */
Uplink *uplink_read(struct reading *reading);
