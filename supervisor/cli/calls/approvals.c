/* `cubby approval`. All that a waiting call holds is its asker's choice, and is shown as such. */
#include "supervisor/cli/calls/approvals.h"

#include "common/text.h"
#include "policy/units.h"
#include "supervisor/cli/listing.h"

#include <inttypes.h>

#define LABEL "  %-10s "

int cli_await_approval(struct dialogue *remote, struct error *err)
{
	if (dialogue_next(remote, err) < 0)
		return -1;
	return remote->answer->approval && remote->answer->more ? dialogue_next(remote, err) : 0;
}

/* Characters that show as nothing or as a space, or that reorder what is around them. */
static bool misleads(const char *text, size_t length)
{
	static const uint32_t ranges[][2] = {
		{ 0xa0, 0xa0 },	      { 0xad, 0xad },	  { 0x34f, 0x34f },   { 0x61c, 0x61c },
		{ 0x115f, 0x1160 },   { 0x1680, 0x1680 }, { 0x180b, 0x180f }, { 0x2000, 0x200f },
		{ 0x2028, 0x202f },   { 0x205f, 0x206f }, { 0x3000, 0x3000 }, { 0x3164, 0x3164 },
		{ 0xfe00, 0xfe0f },   { 0xfeff, 0xfeff }, { 0xffa0, 0xffa0 }, { 0xfff9, 0xfffb },
		{ 0xe0000, 0xe0fff },
	};
	uint32_t point = (uint8_t)text[0] & (0xffU >> (length + 1));

	for (size_t i = 1; i < length; i++)
		point = point << 6 | ((uint8_t)text[i] & 0x3f);
	for (size_t i = 0; length > 1 && i < ARRAY_LEN(ranges); i++)
		if (point >= ranges[i][0] && point <= ranges[i][1])
			return true;
	return false;
}

/* In quotes, so that nothing in it can pass for the end of it, or for another line. */
static void print_quoted(const char *text, size_t size)
{
	(void)putchar('"');
	for (size_t length; size > 0; text += length, size -= length) {
		length = text_char_length_within(text, size);
		if (*text == '"' || *text == '\\' || *text == '\n' || *text == '\t') {
			printf("\\%c", *text == '\n' ? 'n' : *text == '\t' ? 't' : *text);
		} else if (length == 0 || text_is_control(text) || misleads(text, length)) {
			printf("\\x%02x", (uint8_t)*text);
			length = 1;
		} else {
			(void)fwrite(text, length, 1, stdout);
		}
	}
	(void)putchar('"');
}

static void print_list(const char *label, char *const *list, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		printf(i ? " " : LABEL, label);
		print_quoted(list[i], strlen(list[i]));
	}
	if (count > 0)
		(void)putchar('\n');
}

static void print_text(const char *label, char *text)
{
	print_list(label, &text, *text != '\0');
}

static void print_number(const char *label, uint64_t number)
{
	if (number)
		printf(LABEL "%" PRIu64 "\n", label, number);
}

static void print_duration(const char *label, uint64_t ms)
{
	char text[UNITS_TEXT];

	if (ms)
		printf(LABEL "%s\n", label, units_format_duration(ms, text));
}

static void print_exec(const Exec *exec)
{
	print_list("argv", exec->argv, exec->n_argv);
	print_list("variables", exec->variables, exec->n_variables);
	print_text("directory", exec->directory);
	print_duration("timeout", exec->timeout_ms);
	printf(LABEL "%s, with no input\n", "runs",
	       exec->background ? "in the background" : "in the foreground");
}

static void print_content(const Approval *approval)
{
	const char *next = (const char *)approval->content.data;

	printf(LABEL "%" PRIu64 "\n" LABEL "%s\n", "size", approval->size, "sha256",
	       approval->sha256);
	if (approval->mode)
		printf(LABEL "%04o\n", "mode", approval->mode);
	for (size_t left = approval->content.len, line; left > 0; next += line, left -= line) {
		const char *newline = memchr(next, '\n', left);

		line = newline ? (size_t)(newline + 1 - next) : left;
		printf(LABEL, left == approval->content.len ? "content" : "");
		print_quoted(next, line);
		(void)putchar('\n');
	}
	if (approval->size > approval->content.len)
		printf(LABEL "and %" PRIu64 " more bytes, which are not shown\n", "",
		       approval->size - approval->content.len);
}

static void print_approval(const void *item)
{
	const Approval *approval = item;
	char until[TIME_TEXT];

	printf("%s  %s (%s, rule %u of template %s)\n", approval->id, approval->operation,
	       approval->tool, approval->rule, approval->template_);
	printf(LABEL "%s, of tenant %s\n", "sandbox",
	       *approval->sandbox ? approval->sandbox : "new", approval->tenant);
	if (*approval->token)
		printf(LABEL "token %s\n", "asked by", approval->token);
	else
		printf(LABEL "uid %u\n", "asked by", approval->uid);
	print_text("agent", approval->agent);
	printf(LABEL "%s\n", "until", json_format_time(approval->expires_ns, false, until));
	if (approval->exec)
		print_exec(approval->exec);
	print_list("inherits", approval->variables, approval->n_variables);
	print_text("path", approval->path);
	print_text("to", approval->to);
	if (approval->recursive)
		printf(LABEL "with all that is in it\n", "");
	if (*approval->sha256)
		print_content(approval);
	print_number("port", approval->port);
	print_number("command", approval->command);
	print_number("signal", approval->signal);
	print_duration("by", approval->by_ms);
	print_duration("sooner by", approval->sooner_ms);
	print_duration("from now", approval->from_now_ms);
	print_text("ending", approval->ending);
	print_text("like", approval->like);
	print_text("snapshot", approval->snapshot);
	print_list("workspaces", approval->workspaces, approval->n_workspaces);
	print_list("mounts", approval->mounts, approval->n_mounts);
	print_text("import", *approval->url ? approval->url : approval->import ? "an archive" : "");
	(void)putchar('\n');
}

int cli_approval_list(const struct arguments *arguments, struct error *err)
{
	static const struct view approvals = { "approvals", .print_line = print_approval };
	Call call = remote_tenant_call(arguments, CALL__OPERATION_APPROVALS);

	return listing_show(&approvals, arguments, &call, err);
}

static int decide(const struct arguments *arguments, bool allow, struct error *err)
{
	Call call = remote_tenant_call(arguments, CALL__OPERATION_DECIDE);
	auto_dialogue struct dialogue remote = REMOTE_INIT;
	Decision decision = DECISION__INIT;

	decision.id = arguments->operands.list[0];
	decision.allow = allow;
	decision.reason = arguments_value(arguments, OPTION_REASON, "");
	call.decide = &decision;
	return dialogue_ask(&remote, &call, err);
}

int cli_approval_allow(const struct arguments *arguments, struct error *err)
{
	return decide(arguments, true, err);
}

int cli_approval_deny(const struct arguments *arguments, struct error *err)
{
	return decide(arguments, false, err);
}
