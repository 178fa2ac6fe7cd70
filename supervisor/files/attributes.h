/* Extended attributes of the `user.` namespace, on a put and in an entry's detail. */
#pragma once

#include "common/error.h"
#include "proto/channel.pb-c.h"

#include <sys/stat.h>

int attributes_check(const FilePut *put, struct error *err) must_check;
int attributes_set(int fd, const FilePut *put, const char *path, struct error *err) must_check;

/*
 * The detail of `name` in `dir`, in one allocation; NULL if there is no memory. Attributes that
 * cannot be read are left out, and so are all if `dir` is -1.
 */
FileDetail *attributes_describe(const struct stat *status, int dir, const char *name) must_check;
