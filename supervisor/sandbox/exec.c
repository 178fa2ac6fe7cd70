#include "supervisor/sandbox/exec.h"

#include "policy/units.h"

#include <nettle/base16.h>
#include <nettle/sha2.h>

#define MAX_SHOWN_ARGV (4 * KIB)
#define MAX_AUDITED_ARGUMENTS (192 * KIB) /* What fits in one request to the keeper. */

static const char *const reasons[] = {
	[EXIT__REASON__EXITED] = "exited",   [EXIT__REASON__SIGNALED] = "signaled",
	[EXIT__REASON__TIMEOUT] = "timeout", [EXIT__REASON__OUT_OF_MEMORY] = "out_of_memory",
	[EXIT__REASON__LOST] = "lost",
};

bool exec_exit_ok(const Exit *exit)
{
	return (size_t)exit->reason < ARRAY_LEN(reasons) && exit->exit_code <= 255;
}

const char *exec_reason(const Exit *exit)
{
	return reasons[exit->reason];
}

int exec_check_timeout(const Exec *exec, const Spec *spec, struct error *err)
{
	char limit[UNITS_TEXT];

	if (exec->background || exec->timeout_ms <= spec->command_timeout_ms)
		return 0;
	return fail(err, ERR_DENIED,
		    "--timeout is over spec %s's command_timeout of %s; shorten it, or ask the "
		    "admin to raise the limit",
		    spec->name, units_format_duration(spec->command_timeout_ms, limit));
}

/* The hash covers each argument after the program, with its NUL. */
int exec_describe(const Exec *exec, const Spec *spec, AuditRecord *entry, char hash[SHA256_TEXT],
		  struct error *err)
{
	uint8_t digest[SHA256_DIGEST_SIZE];
	size_t audited = strlen(exec->argv[0]);
	struct sha256_ctx state;

	sha256_init(&state);
	for (size_t i = 1; i < exec->n_argv; i++) {
		size_t size = strlen(exec->argv[i]) + 1;

		sha256_update(&state, size, (const uint8_t *)exec->argv[i]);
		audited += size + 3; /* With its tag and length. */
	}
	if (spec->audit_arguments && audited > MAX_AUDITED_ARGUMENTS)
		return fail(err, ERR_INVALID_ARGUMENT,
			    "this spec audits arguments, up to 192 KiB; pass the rest in a file");
	sha256_digest(&state, sizeof digest, digest);
	base16_encode_update(hash, sizeof digest, digest);
	hash[SHA256_TEXT - 1] = '\0';
	entry->operation = "exec";
	entry->outcome = "ok";
	entry->program = exec->argv[0];
	entry->arguments = exec->argv + 1;
	entry->n_arguments = spec->audit_arguments ? exec->n_argv - 1 : 0;
	entry->arguments_sha256 = hash;
	return 0;
}

size_t exec_count_shown(char *const *argv, size_t count)
{
	size_t shown = 0, size = 0;

	while (shown < count && (size += strlen(argv[shown]) + 1) <= MAX_SHOWN_ARGV)
		shown++;
	return shown;
}

void exec_describe_end(char **argv, size_t count, const Exit *exit, const Spec *spec,
		       AuditRecord *entry, Usage *usage)
{
	const size_t shown = exec_count_shown(argv, count);

	entry->operation = "exit";
	entry->outcome = (char *)exec_reason(exit);
	entry->exit_code = exit->exit_code;
	if (shown > 0) {
		entry->program = argv[0];
		entry->arguments = argv + 1;
		entry->n_arguments = spec->audit_arguments ? shown - 1 : 0;
	}
	usage__init(usage);
	usage->run_us = exit->wall_us;
	usage->cpu_us = exit->cpu_us;
	usage->peak_memory = exit->peak_memory;
	entry->usage = usage;
}
