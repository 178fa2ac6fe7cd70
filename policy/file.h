/*
 * The compiled policy file: a header, a Policy message, the blocks of its blank volumes, and last
 * the text that it was compiled from.
 */
#pragma once

#include "common/error.h"
#include "proto/policy.pb-c.h"

#define POLICY_MAGIC "CUBBYPOL"
#define POLICY_FORMAT 1
#define POLICY_MAX_MESSAGE (64 * MIB)

/* The folders at the top of every volume. */
#define VOLUME_TMP "tmp"
#define VOLUME_HOME "home"
#define VOLUME_WORKSPACE "workspace"
#define VOLUME_STAGING "staging" /* Only in a lasting sandbox, for its files worker. */
#define VOLUME_ROOT "root"	 /* This and the next are made when they are first needed. */
#define VOLUME_SCRATCH "scratch" /* For overlayfs and for buckets. */

/* The smallest volume that can have a journal. A smaller spec's journalled blank has this size. */
#define JOURNAL_FROM (8 * MIB)

/* Numbers are little-endian. The two sizes account for every byte after the header. */
struct policy_header {
	char magic[8];
	uint32_t format;
	uint32_t message_size;
	uint64_t data_size;
};

struct policy_file {
	Policy *policy;
	int fd;
	off_t data_offset;
};

/* Reads the file from its start. The caller keeps fd, and frees ret->policy as a message. */
int policy_file_read(int fd, struct policy_file *ret, struct error *err) must_check;

/* The entry of that name in one of a Policy's lists, or NULL: policy_find(policy, specs, name). */
#define policy_find(policy, list, name) \
	((__typeof__(*(policy)->list))policy_find_in((policy)->list, (policy)->n_##list, name))
const char *policy_name(const void *entry);
void *policy_find_in(const void *list, size_t count, const char *name);
