/* A Content-Type, and after that line a form, which reads the same in pieces of any size. */
#include "fuzz/pieces.h"
#include "supervisor/gateway/api/form.h"

#include <assert.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* The size of all that it holds, or -1. */
static ssize_t measure(const char *type, struct pieces body)
{
	struct error err;
	auto_free struct form *form =
		form_open(type, (struct api_source){ pieces_read, &body }, &err);
	ssize_t n = -1, total = 0;
	const char *piece;

	while (form && (n = form_next(form, &err)) > 0) {
		total += (ssize_t)(1 + strlen(form->name) + strlen(form->filename));
		for (; (n = form_read(form, &piece, &err)) > 0; total += n)
			assert(!memmem(piece, (size_t)n, form->delimiter, strlen(form->delimiter)));
	}
	return n < 0 ? -1 : total;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	const char *text = (const char *)data, *line_end = size ? memchr(text, '\n', size) : NULL;
	const size_t length = line_end ? (size_t)(line_end + 1 - text) : size;
	auto_free char *type = strndup(text, length - (line_end != NULL));
	const ssize_t at_once =
		measure(type, (struct pieces){ text + length, size - length, size });
	const ssize_t slowly = measure(type, (struct pieces){ text + length, size - length, 1 });

	assert(at_once == slowly);
	return 0;
}
