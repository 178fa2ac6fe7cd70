#include "supervisor/files/digest.h"

#include <nettle/base16.h>

static int hash_block(void *state, struct block *block, struct error *err)
{
	(void)err;
	sha256_update(state, block->size, block->data);
	return 0;
}

void file_digest_start(struct file_digest *digest, const void *data, size_t size)
{
	sha256_init(&digest->state);
	if (size > 0)
		sha256_update(&digest->state, size, data);
}

int file_digest_open_relay(struct file_digest *digest, struct error *err)
{
	digest->relay = relay_new(RELAY_WRITE_BEHIND, hash_block, &digest->state);
	return digest->relay ? 0 : fail(err, ERR_INTERNAL, "out of memory");
}

int file_digest_finish(struct file_digest *digest, char text[DIGEST_TEXT], struct error *err)
{
	uint8_t sum[SHA256_DIGEST_SIZE];

	if (digest->relay && relay_drain(digest->relay, err) < 0)
		return -1;
	sha256_digest(&digest->state, sizeof sum, sum);
	base16_encode_update(text, sizeof sum, sum);
	text[DIGEST_TEXT - 1] = '\0';
	return 0;
}

void file_digest_done(struct file_digest *digest)
{
	relay_free(digest->relay);
}
