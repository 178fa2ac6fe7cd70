#include "supervisor/gateway/e2b/gunzip.h"

#define ZLIB_CONST
#include <zlib.h>

#define ONLY_GZIP (16 + MAX_WBITS)

struct gunzip {
	struct api_source source;
	z_stream stream;
	bool whole; /* A member has ended, and no other has begun. */
	char buffer[64 * KIB];
};

struct gunzip *gunzip_open(struct api_source source, struct error *err)
{
	struct gunzip *gunzip = calloc(1, sizeof *gunzip);

	if (!gunzip || inflateInit2(&gunzip->stream, ONLY_GZIP) != Z_OK) {
		free(gunzip);
		return (void)api_no_memory(err), NULL;
	}
	gunzip->source = source;
	return gunzip;
}

void gunzip_free(struct gunzip **gunzip)
{
	if (*gunzip)
		(void)inflateEnd(&(*gunzip)->stream);
	free(*gunzip);
}

static int damaged(const char *fault, struct error *err)
{
	return fail(err, ERR_INVALID_ARGUMENT, "the gzip data is %s; send it again", fault);
}

/* A member's trailer is taken only after all its output, so none is held back when input ends. */
static ssize_t read_inflated(void *context, const char **ret_piece, struct error *err)
{
	struct gunzip *gunzip = context;
	z_stream *stream = &gunzip->stream;

	*ret_piece = gunzip->buffer;
	stream->next_out = (Bytef *)gunzip->buffer;
	stream->avail_out = sizeof gunzip->buffer;
	while (stream->avail_out == sizeof gunzip->buffer) {
		int result;

		if (stream->avail_in == 0) {
			const char *piece;
			const ssize_t n = gunzip->source.read(gunzip->source.context, &piece, err);

			if (n <= 0)
				return n < 0 || gunzip->whole ? n : damaged("cut short", err);
			stream->next_in = (const Bytef *)piece;
			stream->avail_in = (uInt)n;
		}
		result = inflate(stream, Z_NO_FLUSH);
		gunzip->whole = result == Z_STREAM_END;
		if (gunzip->whole)
			result = inflateReset(stream);
		if (result != Z_OK)
			return result == Z_MEM_ERROR ? api_no_memory(err) : damaged("damaged", err);
	}
	return (ssize_t)(sizeof gunzip->buffer - stream->avail_out);
}

struct api_source gunzip_source(struct gunzip *gunzip)
{
	return (struct api_source){ read_inflated, gunzip, EXCHANGE_UNKNOWN_SIZE };
}
