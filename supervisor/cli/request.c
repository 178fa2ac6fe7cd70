#include "supervisor/cli/request.h"

#include <fcntl.h>

static int choose_template(Create *create, const struct arguments *arguments, struct error *err)
{
	create->spec = arguments_value(arguments, OPTION_SPEC, "");
	create->environment = arguments_value(arguments, OPTION_ENVIRONMENT, "");
	create->template_ = arguments_value(arguments, OPTION_TEMPLATE, "");
	if (!*create->spec != !*create->environment || (*create->spec && *create->template_))
		return misuse(err, "give either -t TEMPLATE, or both --spec and --environment");
	return 0;
}

/* Cuts a last ":rw" or ":ro" off, and returns whether it was ":rw". */
static bool cut_mode(char *text)
{
	char *colon = strrchr(text, ':');

	if (!colon || (strcasecmp(colon, ":rw") != 0 && strcasecmp(colon, ":ro") != 0))
		return false;
	*colon = '\0';
	return strcasecmp(colon + 1, "rw") == 0;
}

static void cut_slashes(char *target)
{
	for (char *end = strchr(target, '\0'); end > target + 1 && end[-1] == '/';)
		*--end = '\0';
}

/* DIR:TARGET[:rw]. Read from the right, since DIR may have colons of its own. */
static int add_loan(struct request *request, char *text, struct error *err)
{
	bool writable = cut_mode(text);
	char *colon = strrchr(text, ':');
	size_t index = request->folders.count;
	int folder;

	if (!colon || colon == text || colon[1] != '/')
		return misuse(
			err,
			"--mount %s: write DIR:TARGET or DIR:TARGET:rw, with an absolute TARGET",
			text);
	if (index == MAX_MOUNTS)
		return fail(err, ERR_INVALID_ARGUMENT, "at most %d folders can be mounted",
			    MAX_MOUNTS);
	*colon = '\0';
	cut_slashes(colon + 1);
	folder = open(text, O_PATH | O_DIRECTORY | O_CLOEXEC);
	if (folder < 0)
		return fail(err, ERR_INVALID_ARGUMENT,
			    "--mount: %s does not exist, or is not a folder that you can reach",
			    text);
	request->folders.fd[request->folders.count++] = folder;
	loan__init(&request->loans[index]);
	request->loans[index].target = colon + 1;
	request->loans[index].writable = writable;
	request->loan_list[request->create.n_loans++] = &request->loans[index];
	return 0;
}

/* NAME[:TARGET] */
static int add_workspace(struct request *request, char *text, struct error *err)
{
	const size_t index = request->create.n_workspaces;
	char *target = strchrnul(text, ':');

	if (*target && target[1] != '/')
		return misuse(err,
			      "--workspace %s: write NAME, or NAME:TARGET with an absolute TARGET",
			      text);
	if (index == MAX_WORKSPACES)
		return fail(err, ERR_INVALID_ARGUMENT, "a sandbox has at most %d named workspaces",
			    MAX_WORKSPACES);
	if (*target)
		*target++ = '\0';
	cut_slashes(target);
	named_workspace__init(&request->workspaces[index]);
	request->workspaces[index].name = text;
	request->workspaces[index].target = target;
	request->workspace_list[request->create.n_workspaces++] = &request->workspaces[index];
	return 0;
}

/* A bare NAME takes the caller's own value, which then shows in no list of processes. */
static int resolve_variable(char **given, struct error *err)
{
	size_t length = strcspn(*given, "=");
	auto_free char *name = strndup(*given, length);
	char *own;

	if (!name || !rule_variable_ok(name))
		return misuse(err,
			      "-e: \"%.*s\" is no name for a variable; use letters, digits and '_'",
			      (int)length, *given);
	if ((*given)[length] == '=')
		return 0;
	own = getenv(name);
	if (!own)
		return fail(err, ERR_INVALID_ARGUMENT, "-e: %s is not set here; write %s=VALUE",
			    name, name);
	*given = own - length - 1; /* The whole assignment, in the environment. */
	return 0;
}

int request_variables(const struct arguments *arguments, struct words *ret, struct error *err)
{
	int result = 0;

	*ret = arguments->options[OPTION_VARIABLE];
	for (size_t i = 0; result == 0 && i < ret->count; i++)
		result = resolve_variable(&ret->list[i], err);
	return result;
}

int request_prepare(struct request *ret, const struct arguments *arguments, struct error *err)
{
	const struct words *mounts = &arguments->options[OPTION_MOUNT];
	const struct words *workspaces = &arguments->options[OPTION_WORKSPACE];
	int result = request_variables(arguments, &ret->variables, err);

	create__init(&ret->create);
	ret->create.loans = ret->loan_list;
	ret->create.workspaces = ret->workspace_list;
	ret->create.snapshot = arguments_value(arguments, OPTION_FROM, "");
	ret->create.skills = arguments->options[OPTION_SKILL].list;
	ret->create.n_skills = arguments->options[OPTION_SKILL].count;
	for (size_t i = 0; result == 0 && i < mounts->count; i++)
		result = add_loan(ret, mounts->list[i], err);
	for (size_t i = 0; result == 0 && i < workspaces->count; i++)
		result = add_workspace(ret, workspaces->list[i], err);
	return result < 0 ? result : choose_template(&ret->create, arguments, err);
}

void request_done(struct request *request)
{
	frame_fds_done(&request->folders);
}
