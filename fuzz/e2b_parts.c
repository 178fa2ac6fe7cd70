/* A form with the boundary "b". If it reads as one file, it reads the same as a form of many. */
#include "fuzz/pieces.h"
#include "supervisor/gateway/e2b/parts.h"

#include <assert.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* The size of the names and contents, or -1. */
static ssize_t measure(struct pieces body, bool only)
{
	auto_parts struct parts parts = { 0 };
	const struct api_source file = parts_source(&parts, only);
	ssize_t n, total = 0;
	const char *piece;
	struct error err;

	if (parts_open(&parts, FORM_TYPE "; boundary=b", (struct api_source){ pieces_read, &body },
		       &err) < 0)
		abort();
	while ((n = parts_next(&parts, &err)) > 0) {
		total += (ssize_t)strlen(parts.form->filename);
		while ((n = file.read(file.context, &piece, &err)) > 0)
			total += n;
		if (n < 0 || only)
			break;
	}
	assert(n < 0 || body.size == 0);
	return n < 0 ? -1 : total;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	const ssize_t as_one = measure((struct pieces){ (const char *)data, size, 1 }, true);
	const ssize_t as_many = measure((struct pieces){ (const char *)data, size, size }, false);

	assert(as_one < 0 || as_one == as_many);
	return 0;
}
