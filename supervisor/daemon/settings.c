#include "supervisor/daemon/settings.h"

#include "supervisor/daemon/calls.h"
#include "supervisor/daemon/jobs.h"
#include "supervisor/daemon/life.h"

static int set_text(char **field, const char *text)
{
	char *copy = strdup(text);

	if (!copy)
		return -1;
	if (*field != protobuf_c_empty_string)
		free(*field);
	*field = copy;
	return 0;
}

bool settings_same(const void *one, const void *other)
{
	size_t size = 0, other_size = 0;
	auto_free uint8_t *packed = one ? frame_pack(one, &size) : NULL;
	auto_free uint8_t *other_packed = other ? frame_pack(other, &other_size) : NULL;

	return one == other || (packed && other_packed && size == other_size &&
				memcmp(packed, other_packed, size) == 0);
}

/* They stay in memory, and are stored again with each change of state. */
static int check_variables(char *const *variables, size_t count, struct error *err)
{
	size_t size = 0;

	for (size_t i = 0; i < count; i++)
		size += strlen(variables[i]) + 1;
	if (size > VARIABLES_MAX_SIZE)
		return fail(err, ERR_INVALID_ARGUMENT,
			    "a sandbox's variables take at most 256 KiB; pass the rest as files");
	return jobs_check_variables(variables, count, err);
}

int settings_check(const CreateCall *wanted, struct error *err)
{
	return labels_check(wanted, err) < 0
		       ? -1
		       : check_variables(wanted->variables, wanted->n_variables, err);
}

static int add_key(const struct call *call, StoredSandbox *stored)
{
	const char *key = call->request->create->idempotency_key;
	char sha256[SHA256_TEXT];

	if (!*key)
		return 0;
	if (idempotency_hash(call, sha256) < 0)
		return -1;
	return set_text(&stored->idempotency_key, key) | set_text(&stored->request_sha256, sha256);
}

static int add_variables(StoredSandbox *stored, char *const *given, size_t count)
{
	Sandbox *view = stored->view;
	int result = 0;

	for (size_t i = 0; i < count; i++) {
		/* The last value for a name wins, even if it repeats an earlier one. */
		message_list_remove(stored->variables, &stored->n_variables, given[i]);
		result |= settings_add_name(&stored->variables, &stored->n_variables, given[i]) |
			  message_list_add(&view->variables, &view->n_variables, given[i],
					   strcspn(given[i], "="));
	}
	return result;
}

static int add_template(StoredSandbox *stored, const Template *own)
{
	Template *whole = own ? message_copy(&own->base) : NULL;
	int result = own && !whole ? -1 : 0;

	if (whole) {
		frame_message_free(&stored->template_);
		stored->template_ = whole;
		stored->own_template = true;
	}
	for (size_t i = 0; i < stored->template_->n_variables; i++)
		result |= settings_add_name(&stored->view->variables, &stored->view->n_variables,
					    stored->template_->variables[i]->name);
	return result;
}

static int add_owners(const struct call *call, struct instance *instance)
{
	const CreateCall *wanted = call->request->create;
	Sandbox *view = instance->view;
	int result = set_text(&view->tenant, call->grants->tenant) |
		     set_text(&view->shared, wanted->shared) | add_key(call, instance->stored);

	view->transient = wanted->transient;
	instance->creator = wanted->transient ? call->client : NULL;
	call->client->made_transient |= wanted->transient;
	if (!*wanted->shared)
		result |= set_text(&view->agent, call->request->agent);
	else if (*call->request->agent)
		result |=
			settings_add_name(&view->attached, &view->n_attached, call->request->agent);
	return result;
}

static int inherit(struct call *call, const StoredSandbox *model, StoredSandbox *stored,
		   struct error *err)
{
	call->entry.like = call->request->create->like;
	if (like_check(call, model, stored, err) < 0)
		return -1;
	stored->view->exposure = model->view->exposure;
	for (size_t i = 0; i < model->view->n_labels; i++)
		if (labels_set(stored->view, model->view->labels[i]->key,
			       model->view->labels[i]->value, err) < 0)
			return -1;
	if (set_text(&stored->like, call->request->create->like) < 0 ||
	    add_variables(stored, model->variables, model->n_variables) < 0)
		return no_memory(err);
	return 0;
}

static int add_given(const CreateCall *wanted, StoredSandbox *stored, struct error *err)
{
	Sandbox *view = stored->view;
	int result = add_variables(stored, wanted->variables, wanted->n_variables);

	for (size_t i = 0; i < wanted->n_skills; i++)
		result |= settings_add_name(&view->skills, &view->n_skills, wanted->skills[i]);
	if (result < 0)
		return no_memory(err);
	for (size_t i = 0; i < wanted->n_labels; i++)
		if (labels_set(view, wanted->labels[i]->key, wanted->labels[i]->value, err) < 0)
			return -1;
	if (*wanted->like && (labels_check_all(view, err) < 0 ||
			      check_variables(stored->variables, stored->n_variables, err) < 0))
		return -1;
	return life_begin(stored, wanted->life, err);
}

int settings_add(struct call *call, struct instance *instance, const Template *own,
		 struct error *err)
{
	const CreateCall *wanted = call->request->create;
	const struct instance *model = NULL;

	if ((add_owners(call, instance) | add_template(instance->stored, own)) < 0)
		return no_memory(err);
	if (*wanted->like && (!(model = like_find(call, err)) ||
			      inherit(call, model->stored, instance->stored, err) < 0))
		return -1;
	return add_given(wanted, instance->stored, err);
}
