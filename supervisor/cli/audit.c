/* `cubby audit`: the launcher's logs, one pair of files for each tenant, merged by time. */
#include "supervisor/cli/cli.h"

#include "common/fs.h"
#include "common/paths.h"
#include "common/text.h"
#include "proto/frame.h"
#include "proto/audit.pb-c.h"
#include "supervisor/cli/json.h"

#include <inttypes.h>

#define MAX_ENTRY MIB

struct log {
	FILE *file;
	AuditRecord *next;
};

struct logs {
	struct log *list;
	size_t count;
};

static void logs_done(struct logs *logs)
{
	for (size_t i = 0; i < logs->count; i++) {
		(void)fclose(logs->list[i].file);
		frame_message_free(&logs->list[i].next);
	}
	free(logs->list);
}

/* A power cut can leave zeroes, which read as empty frames, or a torn frame at the end. */
static void advance(struct log *log)
{
	uint8_t header[FRAME_HEADER];

	frame_message_free(&log->next);
	while (!log->next && fread(header, sizeof header, 1, log->file) == 1) {
		size_t size = frame_length(header);
		auto_free uint8_t *packed = size <= MAX_ENTRY ? malloc(size + 1) : NULL;

		if (size == 0)
			continue;
		if (packed && fread(packed, size, 1, log->file) == 1)
			log->next = audit_record__unpack(NULL, size, packed);
		if (!log->next && !feof(log->file))
			text_say("a damaged part of the audit trail was passed over");
		if (!packed)
			return;
	}
}

static int open_logs(struct logs *logs, struct error *err)
{
	auto_closedir DIR *dir = opendir(AUDIT_DIR);
	const struct dirent *entry;

	if (!dir && errno == EACCES)
		return fail(err, ERR_DENIED, "only root can read the audit trail; use sudo");
	while (dir && (entry = fs_next(dir))) {
		struct log *list = reallocarray(logs->list, logs->count + 1, sizeof *list);

		if (!list)
			break;
		logs->list = list;
		list += logs->count;
		*list = (struct log){ fdopen(
			fs_open_beneath(dirfd(dir), entry->d_name, O_RDONLY, 0), "r") };
		if (!list->file)
			break;
		logs->count++;
		advance(list);
	}
	if (errno && (dir || errno != ENOENT))
		return fail(err, ERR_UNAVAILABLE, "cannot read the audit trail: %m");
	return 0;
}

static void print_key(const char *key, bool json)
{
	printf(json ? ", \"%s\": " : " %s=", key);
}

static void print_text(const char *key, const char *text, bool json)
{
	if (!*text)
		return;
	print_key(key, json);
	if (!json && rule_name_ok(text))
		(void)fputs(text, stdout);
	else
		json_print_string(stdout, text);
}

static void print_number(const char *key, uint64_t number, bool json)
{
	print_key(key, json);
	printf("%" PRIu64, number);
}

static void print_list(const char *key, char **list, size_t count, bool json)
{
	for (size_t i = 0; i < count; i++) {
		if (i == 0)
			print_key(key, json);
		(void)putchar(i ? ',' : '[');
		json_print_string(stdout, list[i]);
		if (i == count - 1)
			(void)putchar(']');
	}
}

static void print_entry(const AuditRecord *entry, bool json)
{
	time_t seconds = entry->time_ns / 1000000000;
	struct tm parts = { 0 };
	char when[64];

	(void)gmtime_r(&seconds, &parts);
	(void)strftime(when, sizeof when, "%FT%T", &parts);
	if (json)
		printf("{\"id\": \"%" PRId64 "\", \"time\": \"", entry->time_ns);
	printf("%s.%03dZ%s", when, (int)(entry->time_ns / 1000000 % 1000), json ? "\"" : "");
	print_text("tenant", entry->tenant, json);
	print_number("uid", entry->uid, json);
	print_text("sandbox", entry->sandbox, json);
	print_text("operation", entry->operation, json);
	print_text("outcome", entry->outcome, json);
	print_text("template", entry->template_, json);
	print_text("spec", entry->spec, json);
	print_text("environment", entry->environment, json);
	print_list("mounts", entry->mounts, entry->n_mounts, json);
	print_text("program", entry->program, json);
	print_list("arguments", entry->arguments, entry->n_arguments, json);
	print_text("arguments_sha256", entry->arguments_sha256, json);
	if (streq(entry->operation, "exit"))
		print_number("exit_code", entry->exit_code, json);
	print_text("path", entry->path, json);
	if (*entry->path)
		print_number("size", entry->size, json);
	print_text("destination", entry->destination, json);
	print_text("address", entry->address, json);
	print_text("reason", entry->reason, json);
	if (entry->count)
		print_number("count", entry->count, json);
	print_text("source", entry->source, json);
	(void)putchar(json ? '}' : '\n');
}

static struct log *earliest(const struct logs *logs)
{
	struct log *best = NULL;

	for (struct log *log = logs->list; log < logs->list + logs->count; log++)
		if (log->next && (!best || log->next->time_ns < best->next->time_ns))
			best = log;
	return best;
}

int cli_audit(const struct arguments *arguments, struct error *err)
{
	__attribute__((cleanup(logs_done))) struct logs logs = { 0 };
	const char *tenant = arguments_value(arguments, OPTION_TENANT, NULL);
	const char *id = arguments->operands.count ? arguments->operands.list[0] : NULL;
	bool json = arguments->options[OPTION_JSON].count > 0;
	const char *separator = "";

	if (open_logs(&logs, err) < 0)
		return -1;
	(void)fputs(json ? "[" : "", stdout);
	for (struct log *log; (log = earliest(&logs)); advance(log)) {
		if ((tenant && !streq(log->next->tenant, tenant)) ||
		    (id && !streq(log->next->sandbox, id)))
			continue;
		(void)fputs(separator, stdout);
		print_entry(log->next, json);
		separator = json ? ",\n " : "";
	}
	(void)fputs(json ? "]\n" : "", stdout);
	return 0;
}
