/* Steps in making a confined process, shared by the launcher and init. They set errno. */
#pragma once

#include "common/base.h"

/*
 * Like fork(), with CLONE_* flags, and born into a v2 cgroup unless that is -1. It bypasses the C
 * library, so the caller must have one thread. ret_pidfd may be NULL.
 */
pid_t process_clone(uint64_t flags, int cgroup, int *ret_pidfd) must_check;

/* Returns a pidfd. */
int process_open(pid_t pid) must_check;

/* Gives every signal its default action, and blocks none. */
int process_reset_signals(void) must_check;

/* Sets every user and group id, drops all other groups, checks that, and stays non-dumpable. */
int process_become(uid_t id) must_check;

/* Adds a compiled seccomp filter. */
int process_add_filter(const uint8_t *program, size_t size) must_check;
