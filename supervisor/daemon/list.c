/* Listing sandboxes: searched, in either order, and in pages. */
#include "supervisor/daemon/calls.h"
#include "supervisor/daemon/selection.h"

#define MAX_SEARCH 256

static int compare_ages(const Sandbox *view, int64_t created_ns, const char *id)
{
	if (view->created_ns != created_ns)
		return view->created_ns < created_ns ? -1 : 1;
	return strcmp(view->id, id);
}

static int oldest_first(const void *left, const void *right)
{
	const Sandbox *other = selection_view(right);

	return compare_ages(selection_view(left), other->created_ns, other->id);
}

static int newest_first(const void *left, const void *right)
{
	return -oldest_first(left, right);
}

static bool follows(const Sandbox *view, const ListCall *wanted)
{
	const int order = compare_ages(view, wanted->after_ns, wanted->after_id);

	return !*wanted->after_id || (wanted->newest_first ? order < 0 : order > 0);
}

static bool has_state(const Sandbox *view, const ListCall *wanted)
{
	for (size_t i = 0; i < wanted->n_states; i++)
		if (wanted->states[i] == view->state)
			return true;
	return wanted->n_states == 0;
}

/* Part of its key, of its value, or of KEY=VALUE. */
static bool label_mentions(const Sandbox__LabelsEntry *label, const char *search)
{
	const char *sign = strchr(search, '=');
	const size_t before = sign ? (size_t)(sign - search) : 0, length = strlen(label->key);

	return strcasestr(label->key, search) || strcasestr(label->value, search) ||
	       (sign && before <= length &&
		strncasecmp(label->key + length - before, search, before) == 0 &&
		strncasecmp(label->value, sign + 1, strlen(sign + 1)) == 0);
}

static bool mentions(const Sandbox *view, const char *search)
{
	const char *const names[] = { view->id, view->shared, view->agent, view->template_,
				      view->tenant };

	for (size_t i = 0; i < ARRAY_LEN(names); i++)
		if (strcasestr(names[i], search))
			return true;
	for (size_t i = 0; i < view->n_attached; i++)
		if (strcasestr(view->attached[i], search))
			return true;
	for (size_t i = 0; i < view->n_labels; i++)
		if (label_mentions(view->labels[i], search))
			return true;
	return false;
}

static bool is_wanted(const struct call *call, const struct instance *instance)
{
	const ListCall *wanted = call->request->list;

	return follows(instance->view, wanted) && has_state(instance->view, wanted) &&
	       mentions(instance->view, wanted->search);
}

static int send_view(struct call *call, struct instance *instance, struct error *err)
{
	Sandbox *view = instance_view(instance);
	Answer answer = ANSWER__INIT;

	answer.sandboxes = &view;
	answer.n_sandboxes = 1;
	return call_send(call, &answer, NULL, err);
}

/* One that has gone meanwhile is still sent, or a page would seem to be the last. */
int call_list(struct call *call, struct error *err)
{
	const ListCall *wanted = call->request->list;
	auto_selection struct selection found = { 0 };

	if (strlen(wanted->search) > MAX_SEARCH ||
	    wanted->n_states > sandbox__state__descriptor.n_values)
		return fail(err, ERR_INVALID_ARGUMENT,
			    "search for at most %d bytes, and name each state once", MAX_SEARCH);
	if (selection_make(&found, call, is_wanted,
			   wanted->newest_first ? newest_first : oldest_first, wanted->first,
			   err) < 0)
		return -1;
	for (size_t i = 0; i < found.count; i++) {
		selection_pace(i);
		if (send_view(call, found.list[i], err) < 0)
			return -1;
	}
	return 0;
}
