#include "supervisor/files/decoder.h"

#include <archive.h>
#include <isa-l/igzip_lib.h>

struct decoder {
	struct input *input;
	struct relay *relay;

	/* Gzip goes through ISA-L: libarchive's filter is slower, and does not check the CRC. */
	enum { BETWEEN_MEMBERS, IN_HEADER, IN_DATA } place;
	struct isal_gzip_header header;
	struct inflate_state inflater;

	struct archive *filter;
	struct error input_error;
};

/* Each of libarchive's filters is asked for by name. Some of the others would run a program. */
static const struct compression {
	size_t offset;
	const char *magic;
	int (*enable)(struct archive *); /* NULL for gzip. */
} compressions[] = {
	{ 0, "\x1f\x8b\x08", NULL },
	{ 0, "\x28\xb5\x2f\xfd", archive_read_support_filter_zstd },
	{ 1, "\x2a\x4d\x18",
	  archive_read_support_filter_zstd }, /* A skippable frame, as of pzstd. */
	{ 0, "\3757zXZ", archive_read_support_filter_xz },
	{ 0, "BZh", archive_read_support_filter_bzip2 },
};

static int damaged(struct error *err, const char *why)
{
	return fail(err, ERR_INVALID_ARGUMENT, "%s", why);
}

/* A member may be followed by another, or by the zeros with which some tools pad their output. */
static void find_member(struct decoder *decoder)
{
	struct input *input = decoder->input;

	for (; input->available > 0 && input->next[0] == 0; input->available--)
		input->next++;
	if (input->available == 0)
		return;
	isal_inflate_reset(&decoder->inflater);
	isal_gzip_header_init(&decoder->header);
	decoder->inflater.crc_flag = ISAL_GZIP_NO_HDR_VER;
	decoder->place = IN_HEADER;
}

/* The header is read apart, as isal_inflate() forgets one that is split between two calls. */
static int inflate_some(struct decoder *decoder, struct block *block, struct error *err)
{
	struct inflate_state *state = &decoder->inflater;
	struct input *input = decoder->input;
	int result;

	state->next_in = input->next;
	state->avail_in = (uint32_t)input->available;
	state->next_out = block->data + block->size;
	state->avail_out = (uint32_t)(BLOCK_CAPACITY - block->size);
	result = decoder->place == IN_HEADER ? isal_read_gzip_header(state, &decoder->header)
					     : isal_inflate(state);
	if (result == ISAL_INCORRECT_CHECKSUM)
		return damaged(err, "the gzip checksum is wrong");
	if (result != ISAL_DECOMP_OK && result != ISAL_END_INPUT)
		return damaged(err, "the gzip data is corrupt");
	input->next = state->next_in;
	input->available = state->avail_in;
	block->size = BLOCK_CAPACITY - state->avail_out;
	if (result == ISAL_DECOMP_OK)
		decoder->place =
			state->block_state == ISAL_BLOCK_FINISH ? BETWEEN_MEMBERS : IN_DATA;
	return 0;
}

static int fill_from_gzip(struct decoder *decoder, struct block *block, struct error *err)
{
	while (block->size < BLOCK_CAPACITY) {
		size_t before = block->size;
		bool ended;

		if (input_fill(decoder->input, err) < 0)
			return -1;
		ended = decoder->input->available == 0;
		if (decoder->place == BETWEEN_MEMBERS && ended)
			break;
		if (decoder->place == BETWEEN_MEMBERS)
			find_member(decoder);
		else if (inflate_some(decoder, block, err) < 0)
			return -1;
		/* What came before the cut goes out first, so that the error names the right entry.
		 */
		if (ended && block->size == before && decoder->place != BETWEEN_MEMBERS)
			return before > 0 ? 0 : damaged(err, "the gzip data is cut short");
	}
	return 0;
}

static la_ssize_t feed_filter(struct archive *filter, void *context, const void **ret_data)
{
	struct decoder *decoder = context;

	(void)filter;
	return input_take(decoder->input, ret_data, &decoder->input_error);
}

static int filter_failed(struct decoder *decoder, struct error *err)
{
	const char *why = archive_error_string(decoder->filter);

	if (decoder->input_error.message[0])
		why = decoder->input_error.message;
	return damaged(err, why ? why : "the compressed data is corrupt");
}

static int fill(void *context, struct block *block, struct error *err)
{
	struct decoder *decoder = context;

	block->size = 0;
	if (decoder->filter) {
		la_ssize_t n = archive_read_data(decoder->filter, block->data, BLOCK_CAPACITY);

		if (n < 0)
			return filter_failed(decoder, err);
		block->size = (size_t)n;
	} else if (fill_from_gzip(decoder, block, err) < 0) {
		return -1;
	}
	block->position = decoder->input->position;
	return 0;
}

static int open_filter(struct decoder *decoder, const struct compression *compression,
		       struct error *err)
{
	struct archive_entry *entry;

	decoder->filter = archive_read_new();
	/* A warning here means that the library was built to run a program instead. */
	if (!decoder->filter || compression->enable(decoder->filter) != ARCHIVE_OK ||
	    archive_read_support_format_raw(decoder->filter) != ARCHIVE_OK)
		return fail(err, ERR_INTERNAL, "libarchive cannot undo this compression");
	if (archive_read_open(decoder->filter, decoder, NULL, feed_filter, NULL) != ARCHIVE_OK ||
	    archive_read_next_header(decoder->filter, &entry) != ARCHIVE_OK)
		return filter_failed(decoder, err);
	return 0;
}

static int start(struct decoder *decoder, const struct compression *compression, struct error *err)
{
	/* A thread that waited on a pipe could not be stopped, and its writer runs ahead anyway. */
	enum relay_kind kind = decoder->input->seekable ? RELAY_READ_AHEAD : RELAY_INLINE;

	if (!compression->enable)
		isal_inflate_init(&decoder->inflater);
	else if (open_filter(decoder, compression, err) < 0)
		return -1;
	decoder->relay = relay_new(kind, fill, decoder);
	return decoder->relay ? 0 : fail(err, ERR_INTERNAL, "out of memory");
}

static const struct compression *recognise(const struct input *input)
{
	for (size_t i = 0; i < ARRAY_LEN(compressions); i++)
		if (input_has(input, compressions[i].offset, compressions[i].magic))
			return &compressions[i];
	return NULL;
}

int decoder_open(struct input *input, struct decoder **ret, struct error *err)
{
	const struct compression *compression = recognise(input);
	struct decoder *decoder = compression ? calloc(1, sizeof *decoder) : NULL;

	if (compression && !decoder)
		return fail(err, ERR_INTERNAL, "out of memory");
	if (decoder) {
		decoder->input = input;
		if (start(decoder, compression, err) < 0) {
			decoder_free(decoder);
			return -1;
		}
	}
	*ret = decoder;
	return 0;
}

const struct block *decoder_next(struct decoder *decoder, struct error *err)
{
	return relay_pass(decoder->relay, err) < 0 ? NULL : relay_block(decoder->relay);
}

void decoder_free(struct decoder *decoder)
{
	if (!decoder)
		return;
	relay_free(decoder->relay);
	(void)archive_read_free(decoder->filter);
	free(decoder);
}
