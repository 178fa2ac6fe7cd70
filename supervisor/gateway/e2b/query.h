#pragma once

#include "supervisor/gateway/e2b/e2b.h"

/* The request's query as a new message, for auto_message. An unknown parameter is refused. */
void *e2b_read_query(const struct e2b_request *request, const ProtobufCMessageDescriptor *type,
		     struct error *err) must_check;
