/* CreateCall.idempotency_key. A sandbox keeps the key that made it, and a hash of that request. */
#include "supervisor/daemon/calls.h"

#define MAX_KEY 256

int idempotency_check(const CreateCall *wanted, struct error *err)
{
	if (!dispatch_text_ok(wanted->idempotency_key, MAX_KEY))
		return fail(
			err, ERR_INVALID_ARGUMENT,
			"an idempotency key is up to %d bytes of text, with no control character",
			MAX_KEY);
	if (*wanted->idempotency_key && wanted->transient)
		return fail(
			err, ERR_INVALID_ARGUMENT,
			"a transient sandbox ends with its connection; give no idempotency key");
	return 0;
}

static int compare_labels(const void *left, const void *right)
{
	const CreateCall__LabelsEntry *const *a = left, *const *b = right;

	return strcmp((*a)->key, (*b)->key);
}

/* Not of the token, how the data travels or the order of a map, which a second try may change. */
int idempotency_hash(const struct call *call, char ret[SHA256_TEXT])
{
	CreateCall create = *call->request->create;
	const size_t each = sizeof(CreateCall__LabelsEntry *);
	auto_free CreateCall__LabelsEntry **labels = calloc(create.n_labels + 1, each);
	Call essence = CALL__INIT;
	auto_free uint8_t *packed = NULL;
	size_t size = 0;

	if (!labels)
		return -1;
	for (size_t i = 0; i < create.n_labels; i++)
		labels[i] = create.labels[i];
	qsort(labels, create.n_labels, each, compare_labels);
	create.labels = labels;
	essence.agent = call->request->agent;
	essence.operation_case = CALL__OPERATION_CREATE;
	essence.create = &create;
	packed = frame_pack(&essence.base, &size);
	if (packed)
		message_hash(packed, size, ret);
	return packed ? 0 : -1;
}

static struct instance *find(const char *tenant, const char *key)
{
	struct instance *instance;

	TAILQ_FOREACH(instance, &registry, link)
		if (instance->stored->acknowledged &&
		    streq(instance->stored->idempotency_key, key) &&
		    streq(instance->view->tenant, tenant))
			return instance;
	return NULL;
}

int idempotency_repeat(struct call *call, struct error *err)
{
	const CreateCall *wanted = call->request->create;
	struct instance *made = *wanted->idempotency_key
					? find(call->grants->tenant, wanted->idempotency_key)
					: NULL;
	char sha256[SHA256_TEXT];

	if (!made)
		return 1;
	if (idempotency_hash(call, sha256) < 0)
		return no_memory(err);
	if (!streq(sha256, made->stored->request_sha256))
		return fail(
			err, ERR_INVALID_ARGUMENT,
			"that idempotency key made the sandbox %s from another request; repeat that "
			"exactly, or use a new key",
			made->view->id);
	instance_enter(made, call, true);
	call->entry.operation = NULL;
	if (import_is_asked(wanted))
		call->answer.notice = "the sandbox exists already, so nothing was imported again";
	return 0;
}
