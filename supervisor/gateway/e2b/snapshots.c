#include "supervisor/gateway/e2b/network.h"

const struct e2b_route e2b_snapshot_routes[] = {
	{ "PUT", "/sandboxes/{id}/network", E2B_CONTROL, &e2b_network__descriptor,
	  e2b_serve_network },
	{ 0 },
};
