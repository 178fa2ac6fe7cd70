/* The host's files that resolving reads, for a process that can no longer open any. */
#pragma once

enum host_file {
	HOST_FILE_RESOLVERS,
	HOST_FILE_HOSTS,
	HOST_FILES,
};

void host_files_open(void);

/* Starts a child that opens them afresh each time. It exits when this process does. */
int host_files_follow(void);

/* For pread(), until the next call. -1 if the host has none. */
int host_files_get(enum host_file file);
