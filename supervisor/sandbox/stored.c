#include "supervisor/sandbox/stored.h"

int sandbox_ask_stored(struct sandbox *sandbox, const char *tenant,
		       Request__OperationCase operation, StoredKind kind, const char *id,
		       struct error *err)
{
	Request request = REQUEST__INIT;
	StoredName name = STORED_NAME__INIT;

	name.kind = kind;
	name.id = (char *)id;
	request.operation_case = operation;
	request.list_stored = &name; /* The three share their place. */
	return sandbox_launch(sandbox, tenant, &request, NULL, NULL, err);
}
