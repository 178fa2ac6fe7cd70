/*
 * What s3fs may ask of a bucket. It is not trusted, so a request is taken apart and judged, and
 * what is sent on is written afresh from the parts. Pure functions.
 */
#pragma once

#include "common/base.h"
#include "proto/policy.pb-c.h"

#include <http_parser.h>

#define S3_ALIAS "bucket" /* The name by which s3fs knows any bucket. */
#define S3_MAX_KEY 1024
#define S3_MAX_HEAD (16 * KIB)

/* Both are in the order in which they are signed. */
enum s3_parameter {
	S3_DELIMITER,
	S3_ENCODING_TYPE,
	S3_MARKER,
	S3_MAX_KEYS,
	S3_PART_NUMBER,
	S3_PREFIX,
	S3_UPLOAD_ID,
	S3_UPLOADS,
	S3_PARAMETERS,
};

enum s3_header {
	S3_CONTENT_TYPE,
	S3_HOST,
	S3_RANGE,
	S3_CONTENT_SHA256,
	S3_COPY_SOURCE,
	S3_COPY_SOURCE_RANGE,
	S3_DATE,
	S3_META_ATIME,
	S3_META_CTIME,
	S3_META_MODE,
	S3_META_MTIME,
	S3_METADATA_DIRECTIVE,
	S3_HEADERS,
};

extern const char *const s3_header_names[S3_HEADERS];

/* Keys and parameters are decoded. What is absent is NULL. */
struct s3_request {
	enum http_method method;
	const char *key; /* Empty for the bucket itself. */
	const char *parameters[S3_PARAMETERS];
	const char *headers[S3_HEADERS]; /* The source of a copy is a key. */
	uint64_t length;		 /* Of the body. */
	bool awaits_continue;
};

/* `head` ends with its blank line. It is changed, and the result points into it. */
bool s3_request_parse(char *head, size_t size, struct s3_request *ret) must_check;

/* Whether it is a call that a filesystem needs, stays under the prefix, and writes only if let. */
bool s3_request_allowed(const struct s3_request *request, const Bucket *bucket) must_check;

/* Whether it is the bare listing with which s3fs tries a bucket as it starts. */
bool s3_request_is_greeting(const struct s3_request *request);

/* "/BUCKET/KEY", and the query if there is one, as they are signed and sent. NULL without memory.
 */
char *s3_request_target(const struct s3_request *request, const char *bucket) must_check;

/* Undoes percent-encoding in place. A malformed escape, or one of NUL, is refused. */
bool s3_decode(char *text) must_check;
