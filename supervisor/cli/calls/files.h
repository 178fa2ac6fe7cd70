/* `cubby files`. */
#pragma once

#include "supervisor/cli/listing.h"

/* With --json, prints the entry in the last answer. */
int cli_show_entry(const struct dialogue *remote, const struct arguments *arguments,
		   struct error *err) must_check;
