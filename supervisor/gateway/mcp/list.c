/* The tool that lists a folder. */
#include "supervisor/gateway/mcp/tools.h"
#include "supervisor/gateway/output.h"

#include <inttypes.h>

#define MAX_LIST_TEXT (256 * KIB)
#define LIST_COST                                                                      \
	26 /* For each byte of text: escaped, written twice, in a buffer that doubles. \
	    */

struct listing {
	ListResult__Entry entry[MCP_MAX_ENTRIES], *entries[MCP_MAX_ENTRIES];
	size_t count;
	struct output text;
};

static void listing_done(struct listing *listing)
{
	for (size_t i = 0; i < listing->count; i++)
		free(listing->entry[i].path);
	output_done(&listing->text);
}

static int add_entry(struct listing *listing, const FileEntry *found, struct error *err)
{
	ListResult__Entry *entry = &listing->entry[listing->count];
	char rest[PATH_MAX + 8] = "\n";

	list_result__entry__init(entry);
	entry->type = found->type;
	entry->size = found->size;
	if (!(entry->path = strdup(found->path)))
		return fail(err, ERR_UNAVAILABLE, "out of memory; try again");
	listing->entries[listing->count++] = entry;
	if (found->type == FILE_ENTRY__TYPE__FOLDER)
		(void)stpcpy(rest, "/\n");
	else if (found->type == FILE_ENTRY__TYPE__LINK)
		(void)snprintf(rest, sizeof rest, " -> %s\n", found->link_target);
	else if (found->type == FILE_ENTRY__TYPE__FILE)
		(void)snprintf(rest, sizeof rest, " (%" PRIu64 " bytes)\n", found->size);
	if (output_add(&listing->text, found->path, strlen(found->path), err) < 0)
		return -1;
	return output_add(&listing->text, rest, strlen(rest), err);
}

/* Returns whether there are more. */
static int gather(struct mcp_use *use, uint64_t skip, struct listing *listing, struct error *err)
{
	while (!dialogue_ended(&use->dialogue)) {
		if (mcp_next(use, NO_DEADLINE, err) < 0)
			return -1;
		for (size_t i = 0; i < use->dialogue.answer->n_entries; i++) {
			if (skip > 0)
				skip--;
			else if (listing->count == MCP_MAX_ENTRIES ||
				 listing->text.size > MAX_LIST_TEXT)
				return 1;
			else if (add_entry(listing, use->dialogue.answer->entries[i], err) < 0)
				return -1;
		}
	}
	return 0;
}

int mcp_list(struct mcp_use *use, const void *arguments, struct error *err)
{
	__attribute__((cleanup(listing_done))) struct listing listing = {
		.text.limit = 2 * MAX_LIST_TEXT,
	};
	const ToolList *asked = arguments;
	ListResult result = LIST_RESULT__INIT;
	FileList list = FILE_LIST__INIT;
	int more;

	list.path = asked->path;
	list.depth = asked->depth;
	if (mcp_start(use, MCP_CALL(LIST_FILES, list_files, &list), err) < 0 ||
	    (more = gather(use, asked->offset, &listing, err)) < 0 ||
	    mcp_charge(use, LIST_COST * listing.text.size, err) < 0)
		return -1;
	result.entries = listing.entries;
	result.n_entries = listing.count;
	if (more) {
		result.cut_case = LIST_RESULT__CUT_NEXT_OFFSET;
		result.next_offset = asked->offset + listing.count;
		mcp_note(use, "There are more. For the next ones, give `offset` %" PRIu64 ".",
			 result.next_offset);
	}
	if (listing.count > 0)
		mcp_add_text(use, listing.text.data, listing.text.size);
	return mcp_give(use, &result.base);
}
