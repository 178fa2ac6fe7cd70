/* The requests that a notification may cancel. */
#pragma once

#include "supervisor/gateway/mcp/request.h"

/* For notifications/cancelled. */
void mcp_cancel(const struct mcp_request *notification);

/* Undoes mcp_allow_cancel(), if that was called. */
void mcp_forbid_cancel(struct mcp_request *request);

/* An event for poll(), which never comes if the request cannot be cancelled. */
struct pollfd mcp_cancel_event(const struct mcp_request *request);
