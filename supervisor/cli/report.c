#include "supervisor/cli/report.h"

#include "common/text.h"
#include "policy/units.h"

#include <fcntl.h>
#include <inttypes.h>

#define MAX_SHOWN_REFUSALS 20

int report_open(const struct arguments *arguments, int *ret_fd, struct error *err)
{
	const char *path = arguments_value(arguments, OPTION_REPORT, NULL);

	*ret_fd = path ? open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC | O_NOCTTY, 0666) : -1;
	if (path && *ret_fd < 0)
		return fail(err, ERR_INVALID_ARGUMENT, "--report: cannot write %s: %m", path);
	return 0;
}

static int status_of(const Exit *end)
{
	return end->reason == EXIT__REASON__LOST ? EXIT_CUBBY_FAILED : (int)end->exit_code;
}

static int write_report(int fd, const struct command *command, struct error *err)
{
	const Exit *end = command->exit;
	char number[16] = "null";

	if (end->signal)
		(void)snprintf(number, sizeof number, "%" PRIu32, end->signal);
	if (dprintf(fd,
		    "{\"id\": \"%s\", \"exit_code\": %d, \"reason\": \"%s\", \"signal\": %s, "
		    "\"core_dumped\": %s, \"wall_seconds\": %.6f, \"cpu_seconds\": %.6f, "
		    "\"peak_memory_bytes\": %" PRIu64 ", \"oom_kills\": %" PRIu64 "}\n",
		    command->sandbox_id, status_of(end), exec_reason(end), number,
		    end->core_dumped ? "true" : "false", (double)end->wall_us / 1e6,
		    (double)end->cpu_us / 1e6, end->peak_memory, end->oom_kills) < 0)
		return fail(err, ERR_UNAVAILABLE, "--report: cannot write it: %m");
	return 0;
}

static void explain(const struct command *command, uint64_t timeout_ms)
{
	const Spec *spec = command->spec;
	const Exit *end = command->exit;
	char amount[UNITS_TEXT];

	if (end->oom_kills > 0)
		text_say("out_of_memory: %" PRIu64 " %s killed at spec %s's memory limit of %s",
			 end->oom_kills, end->oom_kills == 1 ? "process was" : "processes were",
			 spec->name, units_format_size(spec->memory, amount));
	if (end->missed_network)
		text_say(
			"spec %s has no network; if the command needs one, choose a template that does, such as -t online",
			spec->name);
	if (end->reason != EXIT__REASON__TIMEOUT)
		return;
	if (end->lifetime_ended && command->lasting)
		text_say("timeout: the command was killed when its sandbox expired");
	else if (end->lifetime_ended)
		text_say("timeout: the command was killed at spec %s's lifetime of %s", spec->name,
			 units_format_duration(spec->lifetime_ms, amount));
	else if (timeout_ms)
		text_say("timeout: the command was killed after %s",
			 units_format_duration(timeout_ms, amount));
	else
		text_say("timeout: the command was killed at spec %s's command_timeout of %s",
			 spec->name, units_format_duration(spec->command_timeout_ms, amount));
}

int report_end(const struct command *command, uint64_t timeout_ms, int fd, struct error *err)
{
	if (command->spec)
		explain(command, timeout_ms);
	if (fd >= 0 && write_report(fd, command, err) < 0)
		return -1;
	if (command->exit->reason == EXIT__REASON__LOST)
		return fail(
			err, ERR_UNAVAILABLE,
			"the sandbox ended under the command, whose status is lost; run it again");
	return status_of(command->exit);
}

void report_refusals(AuditRecord *const *refusals, size_t count)
{
	for (size_t i = 0; i < count && i < MAX_SHOWN_REFUSALS; i++)
		text_say("blocked %s: %s", refusals[i]->destination, refusals[i]->reason);
	if (count > MAX_SHOWN_REFUSALS)
		text_say("more was blocked; the admin can list it with `cubby audit`");
}
