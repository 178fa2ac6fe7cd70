/* The S3 server that s3fs sees: it passes on what request.h allows, and decides what is an error.
 */
#pragma once

#include "proto/policy.pb-c.h"

/* Serves one connection until it ends. Any number of threads may. */
void gateway_serve(int socket, const Bucket *bucket);
