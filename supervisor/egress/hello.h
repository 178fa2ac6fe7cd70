/* The server name in a TLS ClientHello. Pure. */
#pragma once

#include "supervisor/egress/cursor.h"
#include "supervisor/egress/greeting.h"

/* Takes at most GREETING_MAX bytes. GREETING_OTHER means only that they are not TLS. */
enum greeting hello_read(struct cursor bytes, struct host *ret) must_check;
