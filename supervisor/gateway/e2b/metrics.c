#include "supervisor/gateway/e2b/e2b.h"

const struct e2b_route e2b_metrics_routes[] = {
	{ 0 },
};
