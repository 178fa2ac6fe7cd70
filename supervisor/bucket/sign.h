/*
 * AWS Signature Version 4. libcurl 7.88 has one, but it sorts whole header lines, and so puts
 * x-amz-copy-source-range before x-amz-copy-source.
 */
#pragma once

#include "proto/stored.pb-c.h"
#include "supervisor/bucket/request.h"

#define S3_DEFAULT_REGION "us-east-1"

/*
 * Returns the Authorization line, or NULL without memory. `target` and `headers` are as they are
 * sent, and those must include the date and the hash of the content.
 */
char *s3_sign(const char *method, const char *target, const char *const headers[S3_HEADERS],
	      const Credential *credential) must_check;
