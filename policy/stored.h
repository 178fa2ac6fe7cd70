/*
 * A snapshot or a named workspace is one file, so that making or removing it is one step: an ext4
 * image, then a trailer that ends with a packed Stored and this footer.
 */
#pragma once

#include "common/base.h"
#include "proto/stored.pb-c.h"

#define STORED_VERSION 1
#define STORED_TRAILER MIB /* Most of it is a hole. */
#define STORED_MAX_MESSAGE (STORED_TRAILER / 2)

struct stored_footer {
	char user[16]; /* The last sandbox to take a named workspace. Only this changes. */
	uint32_t size; /* Of the message, little-endian. */
};

/* Returns NULL and sets errno on failure, to EBADMSG if the file is damaged. */
Stored *stored_read(int fd, struct stored_footer *ret_footer);
