/* A quick way through a message that is mostly a file's content. */
#pragma once

#include "supervisor/gateway/decode.h"

/* What decode_parse() would give; or NULL if this is not such a message, or not a plain one. */
json_t *mcp_parse_content(const char *text, size_t size) must_check;
