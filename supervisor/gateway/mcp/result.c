/* What a tool gives back. Some clients show a model only the content, and some only the structure.
 */
#include "supervisor/gateway/mcp/tools.h"

#include <stdarg.h>

void mcp_note(struct mcp_use *use, const char *format, ...)
{
	size_t used = strlen(use->note);
	va_list args;

	if (used > 0 && used + 1 < sizeof use->note)
		use->note[used++] = '\n';
	va_start(args, format);
	(void)vsnprintf(use->note + used, sizeof use->note - used, format, args);
	va_end(args);
}

FILE *mcp_begin_block(struct mcp_use *use, const char *type)
{
	(void)fprintf(use->out, "%s{\"type\": \"%s\", ", use->has_content ? ", " : "\"content\": [",
		      type);
	use->has_content = true;
	return use->out;
}

void mcp_add_text(struct mcp_use *use, const char *text, size_t size)
{
	(void)fputs("\"text\": \"", mcp_begin_block(use, "text"));
	json_print_escaped(use->out, text, size);
	(void)fputs("\"}", use->out);
}

void mcp_end_content(struct mcp_use *use)
{
	if (*use->note || !use->has_content)
		mcp_add_text(use, use->note, strlen(use->note));
	(void)fputs(use->failed ? "], \"isError\": true" : "], \"isError\": false", use->out);
}

struct json_object mcp_begin_structure(struct mcp_use *use)
{
	struct json_object object;

	mcp_end_content(use);
	(void)fputs(", \"structuredContent\": ", use->out);
	object = json_begin(use->out);
	if (*use->note)
		json_add_string(&object, "note", use->note);
	return object;
}

int mcp_give(struct mcp_use *use, const ProtobufCMessage *message)
{
	auto_free char *text = NULL;
	size_t size;
	FILE *copy = use->has_content ? NULL : open_memstream(&text, &size);
	struct json_object object;

	if (copy)
		json_print_message(copy, message);
	if (copy && fclose(copy) == 0)
		mcp_add_text(use, text, size);
	object = mcp_begin_structure(use);
	json_add_fields(&object, message);
	json_end(&object);
	return 0;
}

int mcp_useful_length(const char *message)
{
	static const char *const signs[] = { "`cubby ", "with --background", "`--reset`" };
	const char *advice = strrchr(message, ';');

	for (size_t i = 0; advice && i < ARRAY_LEN(signs); i++)
		if (strstr(advice, signs[i]))
			return (int)(advice - message);
	return (int)strlen(message);
}

static const char *advice_for(const struct mcp_use *use, const struct error *err)
{
	const bool may_create = *use->sandbox && !mcp_is_pinned(use->request);

	switch (err->code) {
	case ERR_BUSY:
		return "Nothing was done. Repeat this call once that exec has returned: send calls "
		       "one at a time, and give long commands `background`.";
	case ERR_NOT_FOUND:
		if (strstr(err->message, "no command"))
			return "Use a `command_id` that exec gave.";
		return may_create ? "Check the id, or call create_sandbox for a new one."
				  : "Tell the user.";
	case ERR_INVALID_STATE:
		return may_create ? "create_sandbox gives a new one." : "Tell the user.";
	case ERR_FILE_NOT_FOUND:
		return "list_files shows what is there.";
	case ERR_INVALID_PATH:
		return "The file tools reach plain files in the workspace. For others, use exec.";
	case ERR_DENIED:
		if (starts_with(err->message, "`timeout_seconds` "))
			return "";
		return "Do not look for a way around this; if the task needs it, tell the user.";
	case ERR_TRANSFER_TOO_LARGE:
		return "read_file takes `offset` and `length`, and write_file takes `append`.";
	case ERR_DISK_FULL:
		return "Remove files with exec, then repeat this call.";
	case ERR_UNAUTHENTICATED:
	case ERR_INTERNAL:
		return "Tell the user.";
	default:
		return "";
	}
}

void mcp_give_failure(struct mcp_use *use, const struct error *err)
{
	const bool for_user = err->code == ERR_INTERNAL || err->code == ERR_UNAVAILABLE ||
			      err->code == ERR_UNAUTHENTICATED;
	const char *advice = advice_for(use, err);
	char text[sizeof err->message + 256];

	(void)snprintf(text, sizeof text, "%s: %.*s%s%s", error_name(err->code),
		       for_user ? (int)strlen(err->message) : mcp_useful_length(err->message),
		       err->message, *advice ? ". " : "", advice);
	use->failed = true;
	mcp_add_text(use, text, strlen(text));
	mcp_end_content(use);
}
