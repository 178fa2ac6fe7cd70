/* Copying a message. */
#pragma once

#include "proto/frame.h"

/* A copy that owns all that it points to, or NULL. */
static inline must_check void *message_copy(const ProtobufCMessage *message)
{
	size_t size = 0;
	auto_free uint8_t *frame = frame_pack(message, &size);

	return frame ? protobuf_c_message_unpack(message->descriptor, NULL, size - FRAME_HEADER,
						 frame + FRAME_HEADER)
		     : NULL;
}
