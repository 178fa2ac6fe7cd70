/* How brokers reach the world: the top-level keys that every network shares. */
#pragma once

#include "policy/compiler/schema.h"

extern const struct type uplink_resolver, uplink_proxy;

/* Fills in the policy's uplink. */
void uplink_read(struct reading *reading);

/* The part of model_upgrade() that is about it. */
void uplink_upgrade(struct reading *reading);

json_t *uplink_view(const struct viewing *viewing, const struct key *key, const void *policy);
