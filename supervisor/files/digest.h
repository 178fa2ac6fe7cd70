/* SHA-256 of what a put or a get moves. A long one is hashed on a second thread as it is copied. */
#pragma once

#include "supervisor/files/relay.h"

#include <gcrypt.h>

#define DIGEST_TEXT (2 * 32 + 1)

struct file_digest {
	gcry_md_hd_t state;
	struct relay *relay;
};

/* Before the process is confined: the library reads its settings. */
void file_digest_prepare(void);

/* Starts with these bytes. */
int file_digest_start(struct file_digest *digest, const void *data, size_t size, struct error *err)
	must_check;

/* For more: fill the block of digest->relay, and pass it. */
int file_digest_open_relay(struct file_digest *digest, struct error *err) must_check;

int file_digest_finish(struct file_digest *digest, char text[DIGEST_TEXT], struct error *err)
	must_check;

void file_digest_done(struct file_digest *digest);
#define auto_file_digest __attribute__((cleanup(file_digest_done)))
