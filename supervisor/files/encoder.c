#include "supervisor/files/encoder.h"

#include "supervisor/files/relay.h"

#include <isa-l/igzip_lib.h>
#include <sys/param.h>
#include <zstd.h>

struct encoder {
	const struct job *job;
	int fd;
	FilesFormat format;
	struct relay *relay;
	ZSTD_CCtx *zstd;
	struct isal_zstream gzip;
	uint8_t gzip_memory[ISAL_DEF_LVL3_DEFAULT];
	uint8_t output[BLOCK_CAPACITY];
};

static int emit(struct encoder *encoder, const void *data, size_t size, struct error *err)
{
	return job_write(encoder->job, encoder->fd, data, size, "the archive", err);
}

static int emit_gzip(struct encoder *encoder, struct block *block, struct error *err)
{
	struct isal_zstream *stream = &encoder->gzip;

	stream->next_in = block->data;
	stream->avail_in = (uint32_t)block->size;
	stream->end_of_stream = block->last;
	do {
		stream->next_out = encoder->output;
		stream->avail_out = sizeof encoder->output;
		if (isal_deflate(stream) != COMP_OK)
			return fail(err, ERR_INTERNAL, "cannot compress with gzip");
		if (emit(encoder, encoder->output, sizeof encoder->output - stream->avail_out,
			 err) < 0)
			return -1;
	} while (block->last ? stream->internal_state.state != ZSTATE_END : stream->avail_in > 0);
	return 0;
}

static int emit_zstd(struct encoder *encoder, struct block *block, struct error *err)
{
	ZSTD_inBuffer in = { block->data, block->size, 0 };
	size_t left;

	do {
		ZSTD_outBuffer out = { encoder->output, sizeof encoder->output, 0 };

		left = ZSTD_compressStream2(encoder->zstd, &out, &in,
					    block->last ? ZSTD_e_end : ZSTD_e_continue);
		if (ZSTD_isError(left))
			return fail(err, ERR_INTERNAL, "cannot compress with zstd: %s",
				    ZSTD_getErrorName(left));
		if (emit(encoder, out.dst, out.pos, err) < 0)
			return -1;
	} while (block->last ? left > 0 : in.pos < in.size);
	return 0;
}

static int empty(void *context, struct block *block, struct error *err)
{
	struct encoder *encoder = context;
	int result;

	if (encoder->format == FILES_FORMAT__FILES_FORMAT_TAR_GZIP)
		result = emit_gzip(encoder, block, err);
	else if (encoder->format == FILES_FORMAT__FILES_FORMAT_TAR_ZSTD)
		result = emit_zstd(encoder, block, err);
	else
		result = emit(encoder, block->data, block->size, err);
	block->size = 0;
	return result;
}

static bool start_compressor(struct encoder *encoder)
{
	if (encoder->format == FILES_FORMAT__FILES_FORMAT_TAR_ZSTD) {
		encoder->zstd = ZSTD_createCCtx();
		/* Level 2 is still smaller than gzip, and much faster than 3. */
		return encoder->zstd &&
		       !ZSTD_isError(
			       ZSTD_CCtx_setParameter(encoder->zstd, ZSTD_c_compressionLevel, 2)) &&
		       !ZSTD_isError(ZSTD_CCtx_setParameter(encoder->zstd, ZSTD_c_checksumFlag, 1));
	}
	if (encoder->format == FILES_FORMAT__FILES_FORMAT_TAR_GZIP) {
		isal_deflate_init(&encoder->gzip);
		encoder->gzip.gzip_flag = IGZIP_GZIP;
		encoder->gzip.level = 3;
		encoder->gzip.level_buf = encoder->gzip_memory;
		encoder->gzip.level_buf_size = sizeof encoder->gzip_memory;
	}
	return true;
}

struct encoder *encoder_new(const struct job *job, int fd, FilesFormat format)
{
	/* A stream's reader is a second process already. */
	bool stream = format == FILES_FORMAT__FILES_FORMAT_STREAM;
	struct encoder *encoder = calloc(1, sizeof *encoder);

	if (!encoder)
		return NULL;
	encoder->job = job;
	encoder->fd = fd;
	encoder->format = format;
	if (start_compressor(encoder))
		encoder->relay =
			relay_new(stream ? RELAY_INLINE : RELAY_WRITE_BEHIND, empty, encoder);
	if (encoder->relay)
		return encoder;
	encoder_free(encoder);
	return NULL;
}

int encoder_write(struct encoder *encoder, const void *data, size_t size, struct error *err)
{
	for (size_t done = 0; done < size;) {
		struct block *block = relay_block(encoder->relay);
		size_t part = MIN(size - done, BLOCK_CAPACITY - block->size);

		memcpy(block->data + block->size, (const uint8_t *)data + done, part);
		block->size += part;
		done += part;
		if (block->size == BLOCK_CAPACITY && relay_pass(encoder->relay, err) < 0)
			return -1;
	}
	return 0;
}

int encoder_finish(struct encoder *encoder, struct error *err)
{
	relay_block(encoder->relay)->last = true;
	return relay_pass(encoder->relay, err) < 0 ? -1 : relay_drain(encoder->relay, err);
}

void encoder_free(struct encoder *encoder)
{
	if (!encoder)
		return;
	relay_free(encoder->relay);
	(void)ZSTD_freeCCtx(encoder->zstd);
	free(encoder);
}
