/* A creator's own notes on a sandbox. They stay in memory, and are stored with each change. */
#include "supervisor/daemon/settings.h"

#define MAX_LABELS 256
#define MAX_SIZE (64 * KIB)

static int check_extent(size_t count, size_t size, struct error *err)
{
	if (count > MAX_LABELS || size > MAX_SIZE)
		return fail(err, ERR_INVALID_ARGUMENT,
			    "a sandbox has at most %d labels, which take 64 KiB in all; put the "
			    "rest in a file",
			    MAX_LABELS);
	return 0;
}

int labels_check(const CreateCall *wanted, struct error *err)
{
	size_t size = 0;

	for (size_t i = 0; i < wanted->n_labels; i++) {
		if (!message_is_text(&wanted->labels[i]->base))
			return fail(err, ERR_INVALID_ARGUMENT, "write each label in UTF-8");
		size += strlen(wanted->labels[i]->key) + strlen(wanted->labels[i]->value);
	}
	return check_extent(wanted->n_labels, size, err);
}

int labels_set(Sandbox *view, const char *key, const char *value, struct error *err)
{
	Sandbox__LabelsEntry label = SANDBOX__LABELS_ENTRY__INIT, *copy, **list;
	const size_t at = labels_find(view, key);

	label.key = (char *)key;
	label.value = (char *)value;
	list = reallocarray(view->labels, view->n_labels + 1, sizeof(Sandbox__LabelsEntry *));
	view->labels = list ?: view->labels;
	if (!list || !(copy = message_copy(&label.base)))
		return no_memory(err);
	if (at < view->n_labels)
		frame_message_free(&list[at]);
	else
		view->n_labels++;
	list[at] = copy;
	return 0;
}

int labels_check_all(const Sandbox *view, struct error *err)
{
	size_t size = 0;

	for (size_t i = 0; i < view->n_labels; i++)
		size += strlen(view->labels[i]->key) + strlen(view->labels[i]->value);
	return check_extent(view->n_labels, size, err);
}
