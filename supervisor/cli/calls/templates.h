/* A tenant's own templates, which cubbyd keeps. */
#pragma once

#include "supervisor/cli/calls/remote.h"

/*
 * Returns an answer whose first template is the tenant's own of that name. NULL if there is none,
 * or if cubbyd does not say so quickly: `cubby run` must work without it.
 */
Answer *cli_find_own_template(const struct arguments *arguments, char *name) must_check;
