/* The launcher's audit logs, one pair of files for each tenant, merged by time. */
#pragma once

#include "supervisor/cli/listing.h"

/* Answers an audit call from them, for root, when there is no cubbyd to ask. */
int trail_read(const Call *call, struct listing *listing, struct error *err) must_check;
