#include "supervisor/cli/calls/templates.h"

#include "common/paths.h"
#include "supervisor/cli/listing.h"
#include "supervisor/cli/stream.h"

#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <sys/wait.h>

#define LOOKUP_MS 900
#define MAX_TEMPLATE (2 * MIB)

Answer *cli_find_own_template(const struct arguments *arguments, char *name)
{
	Call call = remote_tenant_call(arguments, CALL__OPERATION_OWN_TEMPLATE);
	auto_dialogue struct dialogue remote = REMOTE_INIT;
	struct error unused;
	Answer *answer;

	call.own_template = name;
	remote.deadline = deadline_in(LOOKUP_MS);
	if (dialogue_start(&remote, &call, NULL, &unused) < 0)
		return NULL;
	do {
		if (dialogue_next(&remote, &unused) < 0)
			return NULL;
	} while (remote.answer->more && remote.answer->n_templates == 0);
	answer = remote.answer;
	if (answer->n_templates == 0 || !answer->templates[0]->template_)
		return NULL;
	remote.answer = NULL;
	return answer;
}

/* Returns the pipe from its standard output, or -1 with errno. */
static int start_compiler(char *name, char *file, pid_t *ret_pid)
{
	char *argv[] = { "cubby-policy", "template", name, file, NULL };
	posix_spawn_file_actions_t actions;
	int ends[2], result;

	if (pipe2(ends, O_CLOEXEC) < 0)
		return -1;
	(void)signal(SIGCHLD, SIG_DFL); /* If it is ignored, the compiler cannot be waited for. */
	(void)posix_spawn_file_actions_init(&actions);
	result = posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
	if (result == 0)
		result = posix_spawn(ret_pid, COMPILER_PATH, &actions, NULL, argv, environ);
	(void)posix_spawn_file_actions_destroy(&actions);
	close_owned(&ends[1]);
	if (result != 0)
		close_owned(&ends[0]);
	errno = result;
	return ends[0];
}

/* Returns 0, or the exit status of a compiler that has said what is wrong, or -1. */
static int compile(char *name, char *file, Template **ret, struct error *err)
{
	auto_free uint8_t *packed = malloc(MAX_TEMPLATE);
	pid_t pid = 0;
	int output = packed ? start_compiler(name, file, &pid) : -1, status = 0;
	ssize_t size;

	if (output < 0)
		return fail(err, ERR_UNAVAILABLE,
			    "cannot run cubby-policy: %m; run `cubby doctor`");
	size = stream_read(output, packed, MAX_TEMPLATE);
	close_owned(&output);
	while (waitpid(pid, &status, 0) < 0 && errno == EINTR)
		continue;
	if (size == (ssize_t)MAX_TEMPLATE)
		return fail(err, ERR_INVALID_ARGUMENT, "the template is over 2 MiB; shorten it");
	if (WIFEXITED(status) && WEXITSTATUS(status) != 0)
		return WEXITSTATUS(status);
	if (size >= 0 && WIFEXITED(status))
		*ret = template__unpack(NULL, (size_t)size, packed);
	return *ret ? 0
		    : fail(err, ERR_INTERNAL, "cubby-policy gave no template; run `cubby doctor`");
}

int cli_template_add(const struct arguments *arguments, struct error *err)
{
	Call call = remote_tenant_call(arguments, CALL__OPERATION_ADD_TEMPLATE);
	auto_dialogue struct dialogue remote = REMOTE_INIT;
	auto_message Template *template = NULL;
	int status =
		compile(arguments->operands.list[0], arguments->operands.list[1], &template, err);

	if (status != 0)
		return status;
	call.add_template = template;
	if (dialogue_ask(&remote, &call, err) < 0)
		return -1;
	(void)puts(template->name);
	return 0;
}

int cli_template_remove(const struct arguments *arguments, struct error *err)
{
	Call call = remote_tenant_call(arguments, CALL__OPERATION_REMOVE_TEMPLATE);
	auto_dialogue struct dialogue remote = REMOTE_INIT;

	call.remove_template = arguments->operands.list[0];
	return dialogue_ask(&remote, &call, err);
}

static const Template *template_of(const TemplateSummary *summary)
{
	static const Template nothing = TEMPLATE__INIT;

	return summary->template_ ? summary->template_ : &nothing;
}

static void add_members(struct json_object *object, const void *item)
{
	const TemplateSummary *summary = item;

	json_add_string(object, "id", template_of(summary)->name);
	json_add_string(object, "tenant", summary->tenant);
	json_add_fields(object, &template_of(summary)->base);
}

static void add_row(struct table *table, const void *item)
{
	const TemplateSummary *summary = item;
	const Template *template = template_of(summary);

	table_cell(table, "%s", template->name);
	table_cell(table, "%s", *summary->tenant ? summary->tenant : "(admin)");
	table_cell(table, "%s", template->spec);
	table_cell(table, "%s", template->environment);
	table_cell(table, "%s", template->description);
}

static const struct view templates = { "templates", add_members,
				       "NAME OWNER SPEC ENVIRONMENT DESCRIPTION", add_row };

int cli_template_list(const struct arguments *arguments, struct error *err)
{
	Call call = remote_tenant_call(arguments, CALL__OPERATION_TEMPLATES);

	return listing_show(&templates, arguments, &call, err);
}
