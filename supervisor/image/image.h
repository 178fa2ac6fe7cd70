/* What all of cubby-image agrees on. docs/images.md states the limits. */
#pragma once

#include "common/error.h"
#include "policy/rules.h"
#include "proto/image.pb-c.h"

#include <elf.h>

#define IMAGE_IDS 65536
#define IMAGE_MAX_GIB                                                              \
	128 /* Of a download, of an archive's content, and of all layers together. \
	     */
#define IMAGE_MAX_SIZE (IMAGE_MAX_GIB * GIB)
#define IMAGE_MAX_ENTRIES 2000000    /* In one layer. */
#define IMAGE_MAX_TEXT (256 * KIB)   /* Of each of Env, /etc/passwd and /etc/group. */
#define IMAGE_MAX_DOCUMENT (4 * MIB) /* An index, a manifest or a configuration. */

#define SHA256 "sha256:"
#define SHA256_TEXT (sizeof SHA256 + 64)

#if defined(__x86_64__)
#define HOST_ARCHITECTURE "amd64"
#define HOST_MACHINE EM_X86_64
#elif defined(__aarch64__)
#define HOST_ARCHITECTURE "arm64"
#define HOST_MACHINE EM_AARCH64
#endif

static inline bool is_sha256(const char *text)
{
	return starts_with(text, SHA256) && strlen(text) == SHA256_TEXT - 1 &&
	       strspn(text + strlen(SHA256), "0123456789abcdef") == 64;
}

static inline int wrong_platform(const char *platform, struct error *err)
{
	return fail(err, ERR_INVALID_ARGUMENT,
		    "it is for %.200s, and this host is linux/" HOST_ARCHITECTURE
		    "; import an image for that",
		    platform);
}

/* For a failure to write under Cubby's state folder. */
#define fail_to_store(err, what)                                                        \
	fail(err, errno == ENOSPC || errno == EDQUOT ? ERR_DISK_FULL : ERR_UNAVAILABLE, \
	     "cannot " what ": %m")
