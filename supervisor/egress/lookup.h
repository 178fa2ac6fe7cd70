/* One DNS query from the sandbox: judged, asked afresh, vetted and answered. */
#pragma once

#include "supervisor/egress/broker.h"

struct asker {
	/* Called once for each query, perhaps before lookup_start() returns; with size 0 for no
	 * answer. */
	void (*deliver)(const struct asker *asker, const uint8_t *reply, size_t size);
	bool over_tcp;
	union {
		union endpoint peer;
		uint64_t connection;
	};
};

void lookup_start(const struct asker *asker, const uint8_t *message, size_t size);
