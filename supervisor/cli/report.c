#include "supervisor/cli/report.h"

#include "common/text.h"
#include "policy/units.h"

#include <fcntl.h>
#include <inttypes.h>

#define MAX_SHOWN_REFUSALS 20

int report_open(const char *path, struct error *err)
{
	int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC | O_NOCTTY, 0666);

	return fd >= 0 ? fd
		       : fail(err, ERR_INVALID_ARGUMENT, "--report: cannot write %s: %m", path);
}

int report_write(int fd, const struct command *command, struct error *err)
{
	const Exit *end = command->exit;
	char number[16] = "null";

	if (end->signal)
		(void)snprintf(number, sizeof number, "%" PRIu32, end->signal);
	if (dprintf(fd,
		    "{\"id\": \"%s\", \"exit_code\": %" PRIu32
		    ", \"reason\": \"%s\", \"signal\": %s, "
		    "\"core_dumped\": %s, \"wall_seconds\": %.6f, \"cpu_seconds\": %.6f, "
		    "\"peak_memory_bytes\": %" PRIu64 ", \"oom_kills\": %" PRIu64 "}\n",
		    command->sandbox->info->id, end->exit_code, exec_reason(end), number,
		    end->core_dumped ? "true" : "false", (double)end->wall_us / 1e6,
		    (double)end->cpu_us / 1e6, end->peak_memory, end->oom_kills) < 0)
		return fail(err, ERR_UNAVAILABLE, "--report: cannot write it: %m");
	return 0;
}

void report_explain(const struct command *command, uint64_t timeout_ms)
{
	const Spec *spec = command->sandbox->info->spec;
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
	if (end->lifetime_ended)
		text_say("timeout: the command was killed at spec %s's lifetime of %s", spec->name,
			 units_format_duration(spec->lifetime_ms, amount));
	else if (timeout_ms)
		text_say("timeout: the command was killed after %s",
			 units_format_duration(timeout_ms, amount));
	else
		text_say("timeout: the command was killed at spec %s's command_timeout of %s",
			 spec->name, units_format_duration(spec->command_timeout_ms, amount));
}

void report_refusals(const Reply *farewell)
{
	for (size_t i = 0; i < farewell->n_refusals && i < MAX_SHOWN_REFUSALS; i++)
		text_say("blocked %s: %s", farewell->refusals[i]->destination,
			 farewell->refusals[i]->reason);
	if (farewell->n_refusals > MAX_SHOWN_REFUSALS)
		text_say("more was blocked; the admin can list it with `cubby audit`");
}
