/* SHA-256 of what a put or a get moves. A long one is hashed on a second thread as it is copied. */
#pragma once

#include "supervisor/files/relay.h"

#include <nettle/sha2.h>

#define DIGEST_TEXT (2 * SHA256_DIGEST_SIZE + 1)

struct file_digest {
	struct sha256_ctx state;
	struct relay *relay;
};

/* Starts with these bytes. */
void file_digest_start(struct file_digest *digest, const void *data, size_t size);

/* For more: fill the block of digest->relay, and pass it. */
int file_digest_open_relay(struct file_digest *digest, struct error *err) must_check;

int file_digest_finish(struct file_digest *digest, char text[DIGEST_TEXT], struct error *err)
	must_check;

void file_digest_done(struct file_digest *digest);
#define auto_file_digest __attribute__((cleanup(file_digest_done)))
