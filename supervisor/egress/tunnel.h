/* A proxy's reply to CONNECT. Pure. */
#pragma once

#include "common/base.h"

/* The size of its head, or 0 if that has not all come. *ret_status is 0 unless it is HTTP/1. */
size_t tunnel_reply_size(const uint8_t *bytes, size_t size, int *ret_status);
