/* Asking the launcher about snapshots and named workspaces. */
#pragma once

#include "supervisor/sandbox/sandbox.h"

/* `operation` is list_stored, remove_stored or open_stored. The answer is sandbox->reply. */
int sandbox_ask_stored(struct sandbox *sandbox, const char *tenant,
		       Request__OperationCase operation, StoredKind kind, const char *id,
		       struct error *err) must_check;
