/* The host that an HTTP/1 request names. Pure. */
#pragma once

#include "supervisor/egress/cursor.h"
#include "supervisor/egress/greeting.h"

/* Takes at most GREETING_MAX bytes. GREETING_OTHER means only that they are not HTTP. */
enum greeting request_read(struct cursor bytes, struct host *ret) must_check;
