/* One URL's body, written to a pipe. The process has called reach_open(). */
#pragma once

#include "common/error.h"

struct fetch {
	int channel; /* Progress is sent here, and the fetch stops when it closes. */
	int pipe;
	uint64_t max_size;
	long stall_s;	  /* For how long less than 1 KiB a second may come. */
	int64_t deadline; /* For all of it. */

	/* Set on success. */
	uint64_t size;
	char sha256[65];
};

int fetch_url(struct fetch *fetch, const char *url, struct error *err) must_check;
