/*
 * The name of an entry in a zip, read from its header. libarchive's version will not do: it
 * composes accents, splits a Unix name at a backslash, and cannot choose a code page for each
 * entry.
 */
#pragma once

#include "common/base.h"

/* The longest that the format allows, once it is UTF-8. */
#define ZIPNAME_SIZE (3 * UINT16_MAX + 1)

/*
 * `position` is where libarchive stands in the file after reading the header, which for a symbolic
 * link is after its content, of link_size bytes, too. Returns false if there is no header there.
 */
bool zipname_read(int fd, uint64_t position, size_t link_size, char name[ZIPNAME_SIZE]) must_check;
