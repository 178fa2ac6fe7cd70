/* The tools that read and write a file, and what editing shares with them. */
#pragma once

#include "supervisor/gateway/mcp/tools.h"
#include "supervisor/gateway/output.h"

/* Part of a file. The entry lasts until the next call. */
struct part {
	struct output bytes;
	const char *data; /* Those, and never NULL. */
	const FileEntry *entry;
};

static inline void part_done(struct part *part)
{
	output_done(&part->bytes);
}

#define auto_part __attribute__((cleanup(part_done)))

int mcp_get(struct mcp_use *use, char *path, uint64_t offset, size_t length, struct part *ret,
	    struct error *err) must_check;

/* Fills in the rest of the result, and gives it. */
int mcp_put(struct mcp_use *use, FilePut request, FileResult *result, struct error *err) must_check;
