/* The tool that replaces text in a file. */
#include "supervisor/gateway/mcp/files.h"

#include <inttypes.h>

#define EDIT_TRIES 64
#define SHOWN_MATCHES 5

/* A replacement in one text. */
struct edit {
	const char *text, *end;
	const char *old, *new;
	size_t old_size, new_size;
};

static const char *find(const struct edit *edit, const char *from)
{
	return memmem(from, (size_t)(edit->end - from), edit->old, edit->old_size);
}

static size_t count_matches(const struct edit *edit)
{
	size_t count = 0;

	for (const char *at = edit->text; (at = find(edit, at)); at += edit->old_size)
		count++;
	return count;
}

/* Matches that overlap count too: "aa" has two places in "aaa". */
static int require_one(const struct edit *edit, struct error *err)
{
	const char *at = find(edit, edit->text), *counted = edit->text;
	char lines[SHOWN_MATCHES * 24] = "";
	size_t line = 1;

	if (!find(edit, at + 1))
		return 0;
	for (size_t shown = 0; at && shown < SHOWN_MATCHES; shown++, at = find(edit, at + 1)) {
		for (; counted < at; counted++)
			line += *counted == '\n';
		(void)snprintf(strchr(lines, '\0'), 24, "%s%zu", shown ? ", " : "", line);
	}
	return fail(err, ERR_INVALID_ARGUMENT,
		    "`old_text` is in the file more than once, at lines %s%s; include more of the "
		    "text around it, or give `replace_all`",
		    lines, at ? " and more" : "");
}

static void replace(const struct edit *edit, char *to)
{
	const char *from = edit->text;

	for (const char *at; (at = find(edit, from)); from = at + edit->old_size)
		to = mempcpy(mempcpy(to, from, (size_t)(at - from)), edit->new, edit->new_size);
	memcpy(to, from, (size_t)(edit->end - from));
}

static char *with_crlf(const char *text)
{
	char *result = malloc(2 * strlen(text) + 1), *to = result;

	for (const char *from = text; result && *from; *to++ = *from++)
		if (*from == '\n' && (from == text || from[-1] != '\r'))
			*to++ = '\r';
	if (result)
		*to = '\0';
	return result;
}

static bool has_only_crlf(const char *text, size_t size)
{
	bool any = false;

	for (size_t i = 0; i < size; i++) {
		if (text[i] == '\n' && (i == 0 || text[i - 1] != '\r'))
			return false;
		any |= text[i] == '\n';
	}
	return any;
}

static int too_long_to_edit(struct error *err)
{
	return fail(err, ERR_INVALID_ARGUMENT,
		    "edit_file is for files of up to %" PRIu64 " MiB; change this one with exec",
		    MCP_MAX_EDIT / MIB);
}

static int apply(struct mcp_use *use, const ToolEdit *asked, const struct edit *edit,
		 const char *sha256, struct error *err)
{
	const uint64_t count = count_matches(edit);
	const uint64_t size = (uint64_t)(edit->end - edit->text) - count * edit->old_size +
			      count * edit->new_size;
	FileResult result = FILE_RESULT__INIT;
	FilePut request = FILE_PUT__INIT;
	auto_free char *changed = NULL;
	char hash[80];

	if (count == 0)
		return fail(err, ERR_INVALID_ARGUMENT,
			    "`old_text` is not in the file; copy it from read_file, with its exact "
			    "spaces and tabs");
	if (!asked->replace_all && require_one(edit, err) < 0)
		return -1;
	if (size > MCP_MAX_EDIT)
		return too_long_to_edit(err);
	if (mcp_charge(use, size, err) < 0)
		return -1;
	if (!(changed = malloc(size + 1)))
		return fail(err, ERR_UNAVAILABLE, "out of memory; try again");
	replace(edit, changed);
	(void)snprintf(hash, sizeof hash, "%s", sha256);
	request.path = asked->path;
	request.data = (ProtobufCBinaryData){ size, (uint8_t *)changed };
	request.replaces_sha256 = hash;
	result.edited_case = FILE_RESULT__EDITED_REPLACED;
	result.replaced = count;
	return mcp_put(use, request, &result, err);
}

/* Models write line ends as LF, whatever they have read. */
static int edit_once(struct mcp_use *use, const ToolEdit *asked, struct error *err)
{
	struct edit edit = { .old = asked->old_text, .new = asked->new_text };
	auto_free char *old = NULL, *new = NULL;
	auto_part struct part part = { 0 };

	if (mcp_get(use, asked->path, 0, MCP_MAX_EDIT, &part, err) < 0)
		return -1;
	if (part.entry->size > MCP_MAX_EDIT)
		return too_long_to_edit(err);
	edit.text = part.data;
	edit.end = edit.text + part.bytes.size;
	if (!strchr(edit.old, '\r') && has_only_crlf(edit.text, part.bytes.size) &&
	    (!(edit.old = old = with_crlf(edit.old)) || !(edit.new = new = with_crlf(edit.new))))
		return fail(err, ERR_UNAVAILABLE, "out of memory; try again");
	edit.old_size = strlen(edit.old);
	edit.new_size = strlen(edit.new);
	return apply(use, asked, &edit, part.entry->sha256, err);
}

/*
 * Models send several edits of one file at once. One that lost the race is made again,
 * unless that would mean asking an approver twice.
 */
int mcp_edit(struct mcp_use *use, const void *arguments, struct error *err)
{
	const ToolEdit *asked = arguments;
	int result, tries = 0;

	if (!*asked->old_text)
		return fail(err, ERR_INVALID_ARGUMENT,
			    "`old_text` is empty; to make a file or add to it, use write_file");
	do
		result = edit_once(use, asked, err);
	while (result < 0 && err->code == ERR_IN_USE && !use->was_held && ++tries < EDIT_TRIES);
	return result;
}
