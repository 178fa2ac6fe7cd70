/* A client's bytes on cubbyd's socket: the metered reader, and the checks that need no sandbox. */
#include "supervisor/daemon/jobs.h"

#include <assert.h>
#include <sys/socket.h>

#define MAX_BYTES (32 * KIB) /* Fits in a socket's buffer. */

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void check_exec(const Exec *exec)
{
	AuditRecord entry = AUDIT_RECORD__INIT;
	Spec spec = SPEC__INIT;
	char hash[SHA256_TEXT];
	struct error err;

	spec.audit_arguments = true;
	if (jobs_check_variables(exec->variables, exec->n_variables, &err) == 0)
		for (size_t i = 0; i < exec->n_variables; i++)
			assert(strchr(exec->variables[i], '=') > exec->variables[i]);
	if (exec->n_argv > 0 && exec_describe(exec, &spec, &entry, hash, &err) == 0)
		assert(strlen(hash) == SHA256_TEXT - 1 &&
		       audit_record__get_packed_size(&entry) > 0);
}

/* The daemon trusts that the operation which is named is there. */
static void check(const Call *call)
{
	const ProtobufCFieldDescriptor *field =
		protobuf_c_message_descriptor_get_field(&call__descriptor, call->operation_case);
	auto_message Call *copy = message_copy(&call->base);

	assert(copy && copy->operation_case == call->operation_case);
	assert(field ? call->chunk != NULL : call->operation_case == CALL__OPERATION__NOT_SET);
	if (call->operation_case == CALL__OPERATION_EXEC)
		check_exec(call->exec);
}

/* One account serves every input, so a charge that is never given back ends in a refusal. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static struct client client;
	struct error err;
	int ends[2];

	if (size > MAX_BYTES)
		return 0;
	if (socketpair(AF_UNIX, SOCK_STREAM, 0, ends) < 0 ||
	    write(ends[0], data, size) != (ssize_t)size)
		abort();
	close_owned(&ends[0]);
	client.fd = ends[1];
	if (!client.account && client_identify(&client, &err) < 0)
		abort();
	for (client.gone = false; !client.gone;) {
		auto_received struct received received = { 0 };

		if (client_receive(&client, &received, &err) == 0)
			check(received.call);
	}
	assert(err.code == ERR_INVALID_ARGUMENT || err.code == ERR_UNAVAILABLE);
	close_owned(&client.fd);
	return 0;
}
