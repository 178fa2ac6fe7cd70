/* On libgcrypt, which is an eighth faster than Debian 12's Nettle. Hashing bounds a long transfer.
 */
#include "supervisor/files/digest.h"

#include "common/hex.h"

void file_digest_prepare(void)
{
	(void)gcry_check_version(NULL);
	(void)gcry_control(GCRYCTL_DISABLE_SECMEM, 0);
	(void)gcry_control(GCRYCTL_INITIALIZATION_FINISHED, 0);
}

static int hash_block(void *state, struct block *block, struct error *err)
{
	(void)err;
	gcry_md_write(state, block->data, block->size);
	return 0;
}

int file_digest_start(struct file_digest *digest, const void *data, size_t size, struct error *err)
{
	if (gcry_md_open(&digest->state, GCRY_MD_SHA256, 0) != 0)
		return fail(err, ERR_INTERNAL, "out of memory");
	if (size > 0)
		gcry_md_write(digest->state, data, size);
	return 0;
}

int file_digest_open_relay(struct file_digest *digest, struct error *err)
{
	digest->relay = relay_new(RELAY_WRITE_BEHIND, hash_block, digest->state);
	return digest->relay ? 0 : fail(err, ERR_INTERNAL, "out of memory");
}

int file_digest_finish(struct file_digest *digest, char text[DIGEST_TEXT], struct error *err)
{
	if (digest->relay && relay_drain(digest->relay, err) < 0)
		return -1;
	hex_format(text, gcry_md_read(digest->state, GCRY_MD_SHA256), DIGEST_TEXT / 2);
	return 0;
}

void file_digest_done(struct file_digest *digest)
{
	relay_free(digest->relay);
	gcry_md_close(digest->state);
}
