/* Helpers for any protobuf message. */
#pragma once

#include "supervisor/copy.h"

/*
 * Names from a sandbox may be any bytes, and most protobuf libraries refuse a whole message for one
 * string that is not UTF-8. message_mend() puts U+FFFD for such bytes, in a message that owns them.
 */
bool message_is_text(const ProtobufCMessage *message);
int message_mend(ProtobufCMessage *message) must_check;

/* SHA-256, as 64 hexadecimal digits and a NUL. */
void message_hash(const void *bytes, size_t size, char *ret);

/*
 * Sends a short request with one end of a new socket, on which `first` is waiting unless that is
 * NULL, and returns the other end. It never waits.
 */
int message_open_socket(int channel, const ProtobufCMessage *request, const ProtobufCMessage *first)
	must_check;

/* For a list of strings in a message that owns it. */
bool message_list_has(char *const *list, size_t count, const char *text);
int message_list_add(char ***list, size_t *count, const char *text, size_t length) must_check;
void message_list_remove(char **list, size_t *count, const char *text);

static inline int no_memory(struct error *err)
{
	return fail(err, ERR_UNAVAILABLE, "the daemon is out of memory; try again");
}
