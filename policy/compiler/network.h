/* A spec's `network`. */
#pragma once

#include "policy/compiler/schema.h"

extern const struct type network_section, network_nat64, network_fetch_range;

/* Fills in the policy's networks, less their batches, once its specs and uplink are read. */
void network_read(struct reading *reading);

json_t *network_view(const struct viewing *viewing, const struct key *key, const void *spec);
