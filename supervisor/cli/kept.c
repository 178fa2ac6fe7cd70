/* `cubby export` and `cubby destroy`, for workspaces that `cubby run` kept. */
#include "supervisor/cli/signals.h"
#include "supervisor/cli/workspace.h"

#include <fcntl.h>

/* The other copy is about to go. One call covers a folder, and an archive of what was skipped. */
static int make_durable(const char *path, struct error *err)
{
	auto_close int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);

	if (fd < 0 || syncfs(fd) < 0)
		return fail(err, ERR_UNAVAILABLE,
			    "cannot flush %s to disk: %m; the workspace stays", path);
	return 0;
}

static int collect(const struct arguments *arguments, const char *path, bool keep,
		   struct error *err)
{
	auto_destination struct destination *destination = NULL;
	auto_sandbox struct sandbox sandbox = SANDBOX_NONE;
	struct signals signals;
	struct error later;

	if ((path && destination_open(path, &destination, err) < 0) ||
	    sandbox_reopen(&sandbox, arguments_value(arguments, OPTION_TENANT, ""),
			   arguments->operands.list[0], err) < 0 ||
	    signals_watch(&signals, err) < 0)
		return -1;
	if (path &&
	    (workspace_export(&sandbox, destination, arguments, signals.stopping, err) < 0 ||
	     (!keep && make_durable(path, err) < 0))) {
		(void)!sandbox_finish(&sandbox, true, &later); /* It stays whatever happens here. */
		return -1;
	}
	return sandbox_finish(&sandbox, keep, err);
}

int cli_export(const struct arguments *arguments, struct error *err)
{
	return collect(arguments, arguments->operands.list[1], true, err);
}

int cli_destroy(const struct arguments *arguments, struct error *err)
{
	return collect(arguments, arguments_value(arguments, OPTION_OUT, NULL), false, err);
}
