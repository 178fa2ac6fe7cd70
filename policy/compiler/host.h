/* The types of value that name something on this host, and are looked up while compiling. */
#pragma once

#include "policy/compiler/schema.h"

/* A Folder, with its path resolved. */
extern const struct type host_folder;

/* The uid of DAEMON_USER, or 0 if there is none. */
uint32_t host_daemon_uid(void);

/* A name or a number, read as the number. */
extern const struct type host_user, host_group;
