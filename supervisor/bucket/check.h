/* Finding out, without writing, whether a credential opens a bucket, and what is wrong if not. */
#pragma once

#include "common/error.h"
#include "proto/remote.pb-c.h"

/* Confines the process, which must exit soon afterwards: a thread may still be waiting. */
int bucket_check(const BucketSetup *setup, struct error *err) must_check;

/* Judges the answer to a listing. `region` is its x-amz-bucket-region, or NULL. */
int bucket_judge(long status, const char *body, const char *region, struct error *err) must_check;
