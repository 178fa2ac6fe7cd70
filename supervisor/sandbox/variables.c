#include "supervisor/sandbox/variables.h"

#include <stdio.h>

#define SYSTEM_PATH "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

/* Whether an assignment is to the name that is the first `length` bytes of `name`. */
static bool assigns(const char *assignment, const char *name, size_t length)
{
	return strncmp(assignment, name, length) == 0 && assignment[length] == '=';
}

static int set(struct variables *variables, const char *name, size_t length, const char *value,
	       struct error *err)
{
	size_t at = 0;
	char *assignment;

	if (asprintf(&assignment, "%.*s=%s", (int)length, name, value) < 0)
		return fail(err, ERR_UNAVAILABLE, "out of memory");
	while (at < variables->count && !assigns(variables->list[at], name, length))
		at++;
	if (at == variables->count)
		variables->count++;
	free(variables->list[at]);
	variables->list[at] = assignment;
	return 0;
}

static int set_all(struct variables *variables, const char *const *assignments, size_t count,
		   struct error *err)
{
	for (size_t i = 0; i < count; i++) {
		const char *name = assignments[i], *sign = strchr(name, '=');

		if (sign && set(variables, name, (size_t)(sign - name), sign + 1, err) < 0)
			return -1;
	}
	return 0;
}

static int set_given(struct variables *variables, const SandboxInfo *info, const char *given,
		     struct error *err)
{
	size_t length = strcspn(given, "=");

	for (size_t i = 0; i < info->template_->n_variables; i++) {
		const Variable *fixed = info->template_->variables[i];

		if (!fixed->configurable && assigns(given, fixed->name, strlen(fixed->name)) &&
		    !streq(given + length + 1, fixed->value))
			return fail(
				err, ERR_INVALID_ARGUMENT,
				"the template fixes %s; leave it out, or ask the admin to make it "
				"configurable",
				fixed->name);
	}
	return set(variables, given, length, given + length + 1, err);
}

int variables_build(struct variables *ret, const SandboxInfo *info, char *const *given,
		    size_t n_given, const char *terminal, const char *e2b_id, struct error *err)
{
	const Environment *environment = info->environment;
	const char *const defaults[] = { "PATH=" SYSTEM_PATH, "LANG=C.UTF-8" };
	const char *const own[][2] = {
		{ "HOME", environment->home },
		{ "USER", environment->user },
		{ "LOGNAME", environment->user },
		{ "CUBBY_WORKSPACE", environment->workdir },
		{ "TERM", terminal },
		{ "E2B_SANDBOX", e2b_id ? "true" : NULL },
		{ "E2B_SANDBOX_ID", e2b_id },
		{ "E2B_TEMPLATE_ID", e2b_id ? info->template_->name : NULL },
	};

	ret->count = 0;
	ret->list = calloc(ARRAY_LEN(defaults) + info->n_image_variables + ARRAY_LEN(own) +
				   info->template_->n_variables + n_given,
			   sizeof *ret->list);
	if (!ret->list)
		return fail(err, ERR_UNAVAILABLE, "out of memory");
	if (set_all(ret, defaults, ARRAY_LEN(defaults), err) < 0 ||
	    set_all(ret, (const char *const *)info->image_variables, info->n_image_variables, err) <
		    0)
		return -1;
	for (size_t i = 0; i < ARRAY_LEN(own); i++)
		if (own[i][1] && set(ret, own[i][0], strlen(own[i][0]), own[i][1], err) < 0)
			return -1;
	for (size_t i = 0; i < info->template_->n_variables; i++) {
		const Variable *variable = info->template_->variables[i];

		if (set(ret, variable->name, strlen(variable->name), variable->value, err) < 0)
			return -1;
	}
	for (size_t i = 0; i < n_given; i++)
		if (set_given(ret, info, given[i], err) < 0)
			return -1;
	return 0;
}

void variables_done(struct variables *variables)
{
	while (variables->count > 0)
		free(variables->list[--variables->count]);
	free(variables->list);
	variables->list = NULL;
}
