/* The types of value that name something on this host, and are looked up while compiling. */
#pragma once

#include "policy/compiler/schema.h"

/* A Folder, with its path resolved. */
extern const struct type host_folder;

/* A name or a number, read as the number. */
extern const struct type host_user, host_group;
