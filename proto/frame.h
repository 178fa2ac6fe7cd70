/*
 * One protobuf message on a Unix stream socket: a 32-bit big-endian length, then that many bytes.
 * Descriptors travel with the first byte. The peer is taken to be hostile, so size and time are
 * bounded, whatever the socket's own flags are.
 */
#pragma once

#include "common/clock.h"
#include "common/error.h"
#include "proto/error.pb-c.h"

#include <poll.h>

#define FRAME_HEADER 4
#define FRAME_MAX_FDS 32

/* The descriptor on which each of Cubby's helper programs finds its peer. */
#define CHANNEL_FD 3

struct frame_fds {
	size_t count;
	int fd[FRAME_MAX_FDS];
};

/* Closes those that nobody took with take_fd(). */
void frame_fds_done(struct frame_fds *fds);
#define auto_fds __attribute__((cleanup(frame_fds_done)))

/* Frees a message that frame_receive() or protobuf-c unpacked, given the address of its owner. */
void frame_message_free(void *owner);
#define auto_message __attribute__((cleanup(frame_message_free)))

/* Returns the header and the message in one allocation, or NULL. */
uint8_t *frame_pack(const ProtobufCMessage *message, size_t *ret_size) must_check;

/* A file that is one message, with no header. Both use fd from its start, and set errno. */
int frame_write_file(int fd, const ProtobufCMessage *message) must_check;

/* NULL with EBADMSG if it is empty, too long, torn or no regular file. */
void *frame_read_file(int fd, const ProtobufCMessageDescriptor *type, size_t max_size) must_check;

/* The length of the message that follows a header. */
size_t frame_length(const uint8_t header[FRAME_HEADER]);

/* poll(), for every wait here. cubbyd links one of its own, which runs other work meanwhile. */
int frame_poll(struct pollfd *events, size_t count, int64_t deadline);

/* fds may be NULL, and stay open. Returns -1 and sets errno on failure; never raises SIGPIPE. */
int frame_send(int socket, const ProtobufCMessage *message, const struct frame_fds *fds,
	       int64_t deadline) must_check;

/*
 * Returns the next message, or NULL with errno: ECONNRESET if the peer has gone, ETIMEDOUT,
 * EMSGSIZE past max_size, EBADMSG if it does not parse. Without ret_fds, descriptors are dropped.
 */
void *frame_receive(int socket, const ProtobufCMessageDescriptor *type, size_t max_size,
		    struct frame_fds *ret_fds, int64_t deadline) must_check;

/*
 * The same, with memory from a meter: malloc() that may refuse, which is ENOMEM. Even a failure may
 * leave descriptors in ret_fds.
 */
void *frame_receive_metered(int socket, const ProtobufCMessageDescriptor *type, size_t max_size,
			    struct frame_fds *ret_fds, int64_t deadline, ProtobufCAllocator *meter)
	must_check;

/* An error as it travels. The result points into err. */
Failure failure_from_error(struct error *err);

/* The reverse. Returns -1, like fail(). */
int failure_to_error(const Failure *failure, struct error *err);
