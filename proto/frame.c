#include "proto/frame.h"

#include "common/fs.h"

#include <endian.h>
#include <sys/socket.h>
#include <sys/stat.h>

union control {
	struct cmsghdr header;
	char space[CMSG_SPACE(FRAME_MAX_FDS * sizeof(int))];
};

void frame_fds_done(struct frame_fds *fds)
{
	while (fds->count > 0)
		close_owned(&fds->fd[--fds->count]);
}

void frame_message_free(void *owner)
{
	ProtobufCMessage **message = owner;

	protobuf_c_message_free_unpacked(*message, NULL);
	*message = NULL;
}

uint8_t *frame_pack(const ProtobufCMessage *message, size_t *ret_size)
{
	size_t size = protobuf_c_message_get_packed_size(message);
	uint32_t header = htobe32((uint32_t)size);
	uint8_t *frame = malloc(FRAME_HEADER + size);

	if (!frame)
		return NULL;
	memcpy(frame, &header, FRAME_HEADER);
	*ret_size = FRAME_HEADER + protobuf_c_message_pack(message, frame + FRAME_HEADER);
	return frame;
}

int frame_write_file(int fd, const ProtobufCMessage *message)
{
	size_t size = 0;
	auto_free uint8_t *frame = frame_pack(message, &size);

	return !frame || lseek(fd, 0, SEEK_SET) < 0
		       ? -1
		       : fs_write_all(fd, frame + FRAME_HEADER, size - FRAME_HEADER);
}

void *frame_read_file(int fd, const ProtobufCMessageDescriptor *type, size_t max_size)
{
	auto_free uint8_t *packed = NULL;
	struct stat status;
	void *message;
	ssize_t size;

	if (fstat(fd, &status) < 0)
		return NULL;
	errno = EBADMSG;
	if (!S_ISREG(status.st_mode) || status.st_size == 0 || (size_t)status.st_size > max_size)
		return NULL;
	packed = malloc((size_t)status.st_size);
	size = packed ? pread(fd, packed, (size_t)status.st_size, 0) : -1;
	if (size < 0)
		return NULL;
	errno = 0;
	message = protobuf_c_message_unpack(type, NULL, (size_t)size, packed);
	errno = errno == ENOMEM ? ENOMEM : EBADMSG;
	return message;
}

size_t frame_length(const uint8_t header[FRAME_HEADER])
{
	uint32_t length;

	memcpy(&length, header, FRAME_HEADER);
	return be32toh(length);
}

__attribute__((weak)) int frame_poll(struct pollfd *events, size_t count, int64_t deadline)
{
	return poll(events, count, deadline_left_ms(deadline));
}

/* After a call on the socket failed: returns 0 when it is worth trying again. */
static int await(int socket, short event, int64_t deadline)
{
	struct pollfd waiting = { .fd = socket, .events = event };

	if (errno != EAGAIN && errno != EINTR)
		return -1;
	if (deadline_left_ms(deadline) == 0) {
		errno = ETIMEDOUT;
		return -1;
	}
	return frame_poll(&waiting, 1, deadline) < 0 && errno != EINTR ? -1 : 0;
}

int frame_send(int socket, const ProtobufCMessage *message, const struct frame_fds *fds,
	       int64_t deadline)
{
	size_t size = 0;
	auto_free uint8_t *frame = frame_pack(message, &size);
	struct iovec rest = { frame, size };
	struct msghdr packet = { .msg_iov = &rest, .msg_iovlen = 1 };
	union control control = { .space = { 0 } };

	if (!frame)
		return -1;
	if (fds && fds->count > 0) {
		control.header.cmsg_level = SOL_SOCKET;
		control.header.cmsg_type = SCM_RIGHTS;
		control.header.cmsg_len = CMSG_LEN(fds->count * sizeof(int));
		memcpy(CMSG_DATA(&control.header), fds->fd, fds->count * sizeof(int));
		packet.msg_control = &control;
		packet.msg_controllen = CMSG_SPACE(fds->count * sizeof(int));
	}
	while (rest.iov_len > 0) {
		ssize_t n = sendmsg(socket, &packet, MSG_DONTWAIT | MSG_NOSIGNAL);

		if (n < 0 && await(socket, POLLOUT, deadline) < 0)
			return -1;
		if (n > 0) {
			rest.iov_base = (char *)rest.iov_base + n;
			rest.iov_len -= (size_t)n;
			packet.msg_controllen = 0;
		}
	}
	return 0;
}

static void collect_fds(struct msghdr *packet, struct frame_fds *fds)
{
	for (struct cmsghdr *c = CMSG_FIRSTHDR(packet); c; c = CMSG_NXTHDR(packet, c)) {
		if (c->cmsg_level != SOL_SOCKET || c->cmsg_type != SCM_RIGHTS)
			continue;
		fds->count = (c->cmsg_len - CMSG_LEN(0)) / sizeof(int);
		memcpy(fds->fd, CMSG_DATA(c), fds->count * sizeof(int));
	}
}

/* Descriptors count only with the first byte, and with no room for them the kernel drops them. */
static int receive_exactly(int socket, void *data, size_t size, struct frame_fds *fds,
			   int64_t deadline)
{
	for (size_t done = 0; done < size;) {
		union control control;
		struct iovec rest = { (char *)data + done, size - done };
		struct msghdr packet = { .msg_iov = &rest, .msg_iovlen = 1 };
		ssize_t n;

		if (fds && done == 0) {
			packet.msg_control = &control;
			packet.msg_controllen = sizeof control;
		}
		n = recvmsg(socket, &packet, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
		if (n == 0)
			errno = ECONNRESET;
		if (n <= 0 && await(socket, POLLIN, deadline) < 0)
			return -1;
		if (n > 0 && fds && done == 0)
			collect_fds(&packet, fds);
		if (n > 0)
			done += (size_t)n;
	}
	return 0;
}

void *frame_receive(int socket, const ProtobufCMessageDescriptor *type, size_t max_size,
		    struct frame_fds *ret_fds, int64_t deadline)
{
	void *message = frame_receive_metered(socket, type, max_size, ret_fds, deadline, NULL);

	if (!message && ret_fds)
		frame_fds_done(ret_fds);
	return message;
}

void *frame_receive_metered(int socket, const ProtobufCMessageDescriptor *type, size_t max_size,
			    struct frame_fds *ret_fds, int64_t deadline, ProtobufCAllocator *meter)
{
	auto_free uint8_t *body = NULL;
	ProtobufCMessage *message;
	uint8_t header[FRAME_HEADER];
	size_t size;

	if (ret_fds)
		ret_fds->count = 0;
	if (receive_exactly(socket, header, sizeof header, ret_fds, deadline) < 0)
		return NULL;
	size = frame_length(header);
	if (size > max_size) {
		errno = EMSGSIZE;
		return NULL;
	}
	body = meter ? meter->alloc(meter->allocator_data, size + 1) : malloc(size + 1);
	if (!body || receive_exactly(socket, body, size, NULL, deadline) < 0)
		return NULL;
	errno = 0;
	message = protobuf_c_message_unpack(type, meter, size, body);
	if (!message && errno != ENOMEM)
		errno = EBADMSG;
	return message;
}

Failure failure_from_error(struct error *err)
{
	Failure failure = FAILURE__INIT;

	failure.code = (char *)error_name(err->code);
	failure.message = err->message;
	return failure;
}

int failure_to_error(const Failure *failure, struct error *err)
{
	return fail(err, error_from_name(failure->code), "%s", failure->message);
}
