/* A gzip body, which inflates the same in pieces of any size. */
#include "supervisor/gateway/e2b/gunzip.h"

#include "fuzz/pieces.h"

#include <assert.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* The inflated size, or -1. */
static ssize_t measure(struct pieces body)
{
	struct error err;
	auto_gunzip struct gunzip *gunzip =
		gunzip_open((struct api_source){ pieces_read, &body }, &err);
	const struct api_source source = gunzip_source(gunzip);
	ssize_t n, total = 0;
	const char *piece;

	assert(gunzip);
	while ((n = source.read(source.context, &piece, &err)) > 0)
		total += n;
	assert(n < 0 || body.size == 0);
	return n < 0 ? -1 : total;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	const ssize_t at_once = measure((struct pieces){ (const char *)data, size, size });
	const ssize_t slowly = measure((struct pieces){ (const char *)data, size, 1 });

	assert(at_once == slowly);
	return 0;
}
