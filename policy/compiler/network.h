/* A spec's `network`, and the top-level keys that all of them share. */
#pragma once

#include "policy/compiler/schema.h"

/* Fills in the policy's uplink and networks, less their batches, once its specs are read. */
void network_read(struct reading *reading);

/* The part of model_upgrade() that is about networks. */
void network_upgrade(struct reading *reading);
