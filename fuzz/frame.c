/* A hostile peer's bytes on a socket. The first byte chooses the message and the descriptors. */
#include "proto/frame.h"

#include "proto/files.pb-c.h"
#include "proto/init.pb-c.h"
#include "proto/launcher.pb-c.h"

#include <assert.h>
#include <fcntl.h>
#include <sys/socket.h>

#define MAX_MESSAGE 2048
#define MAX_BYTES (32 * KIB) /* Fits in a socket's buffer. */
#define TOO_MANY_FDS (FRAME_MAX_FDS + 4)

static const ProtobufCMessageDescriptor *const types[] = {
	&request__descriptor,	   &reply__descriptor,	    &handover__descriptor,
	&init_request__descriptor, &init_event__descriptor, &init_setup__descriptor,
	&files_setup__descriptor,  &record__descriptor,
};

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static int count_open_fds(void)
{
	int count = 0;

	for (int fd = 0; fd < 2 * TOO_MANY_FDS; fd++)
		count += fcntl(fd, F_GETFD) >= 0;
	return count;
}

/* Not frame_send(), which sends only what is well formed. */
static void send_raw(int socket, const uint8_t *data, size_t size, size_t n_fds)
{
	auto_close int passenger = open("/dev/null", O_RDONLY | O_CLOEXEC);
	union {
		struct cmsghdr header;
		char space[CMSG_SPACE(TOO_MANY_FDS * sizeof(int))];
	} control = { .header = { .cmsg_len = CMSG_LEN(n_fds * sizeof(int)),
				  .cmsg_level = SOL_SOCKET,
				  .cmsg_type = SCM_RIGHTS } };
	const struct msghdr packet = { .msg_iov = &(struct iovec){ (void *)data, size },
				       .msg_iovlen = 1,
				       .msg_control = &control,
				       .msg_controllen = n_fds ? control.header.cmsg_len : 0 };

	for (size_t i = 0; i < n_fds; i++)
		memcpy(CMSG_DATA(&control.header) + i * sizeof(int), &passenger, sizeof(int));
	if (sendmsg(socket, &packet, 0) != (ssize_t)size)
		abort();
}

/* Reads every part of a message that was accepted. */
static void check_packing(const ProtobufCMessage *message)
{
	size_t size = 0;
	auto_free uint8_t *frame = frame_pack(message, &size);

	assert(frame && frame_length(frame) == size - FRAME_HEADER);
}

static void receive_all(int socket, const ProtobufCMessageDescriptor *type)
{
	for (;;) {
		auto_fds struct frame_fds fds = { 0 };
		auto_message ProtobufCMessage *message =
			frame_receive(socket, type, MAX_MESSAGE, &fds, NO_DEADLINE);

		if (!message) {
			assert(errno == ECONNRESET || errno == EMSGSIZE || errno == EBADMSG);
			assert(fds.count == 0);
			return;
		}
		assert(fds.count <= FRAME_MAX_FDS);
		for (size_t i = 0; i < fds.count; i++)
			assert(fcntl(fds.fd[i], F_GETFD) == FD_CLOEXEC);
		check_packing(message);
	}
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	const int open_before = count_open_fds();
	int ends[2];

	if (size < 2 || size > MAX_BYTES)
		return 0;
	if (socketpair(AF_UNIX, SOCK_STREAM, 0, ends) < 0)
		abort();
	send_raw(ends[0], data + 1, size - 1, data[0] / ARRAY_LEN(types) % (TOO_MANY_FDS + 1));
	close_owned(&ends[0]);
	receive_all(ends[1], types[data[0] % ARRAY_LEN(types)]);
	close_owned(&ends[1]);
	assert(count_open_fds() == open_before);
	return 0;
}
