/* Taking a sandbox's files out as it ends. */
#pragma once

#include "proto/stored.pb-c.h"
#include "supervisor/cli/cli.h"
#include "supervisor/sandbox/transfer.h"

/* Has cubbyd destroy it, once `destination`, which is --out's, is on the disk. No signal stops
 * this. */
int collect_results(const struct arguments *arguments, char *sandbox,
		    struct destination *destination, struct error *err) must_check;

/* Has cubbyd export the snapshot or named workspace of the first operand to the second. */
int collect_stored(const struct arguments *arguments, StoredKind kind,
		   struct destination *destination, int cancel, struct error *err) must_check;
