/* Taking a sandbox's files out as it ends. */
#pragma once

#include "supervisor/cli/cli.h"
#include "supervisor/sandbox/transfer.h"

/* Has cubbyd destroy it, once `destination`, which is --out's, is on the disk. No signal stops
 * this. */
int collect_results(const struct arguments *arguments, char *sandbox,
		    struct destination *destination, struct error *err) must_check;
