/* A source that inflates another, for `Content-Encoding: gzip`. */
#pragma once

#include "supervisor/gateway/api/api.h"

struct gunzip;

struct gunzip *gunzip_open(struct api_source source, struct error *err) must_check;
void gunzip_free(struct gunzip **gunzip);
#define auto_gunzip __attribute__((cleanup(gunzip_free)))

/* It ends only where the other does, after one or more whole members with the right checksums. */
struct api_source gunzip_source(struct gunzip *gunzip);
