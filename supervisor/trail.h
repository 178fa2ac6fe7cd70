/* Reading one of the launcher's audit logs, for cubbyd, and for root while that is not running. */
#pragma once

#include "proto/audit.pb-c.h"

#include <stdio.h>

/* The next record. NULL at the end, where the file is left before any frame that is not whole. */
AuditRecord *trail_next(FILE *log);
