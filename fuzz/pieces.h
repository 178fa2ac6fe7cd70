/* An api_source that gives its bytes `step` at a time. */
#pragma once

#include "supervisor/gateway/api/api.h"

#include <sys/param.h>

struct pieces {
	const char *data;
	size_t size, step;
};

static inline ssize_t pieces_read(void *context, const char **ret_piece, struct error *err)
{
	struct pieces *pieces = context;
	const size_t size = MIN(pieces->size, pieces->step);

	(void)err;
	*ret_piece = pieces->data;
	pieces->data += size;
	pieces->size -= size;
	return (ssize_t)size;
}
