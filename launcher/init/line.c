#include "launcher/init/line.h"

#include <sys/socket.h>

void line_close(struct line *line)
{
	/* A spare that was frozen at birth still has a copy of the descriptor. */
	if (line->fd >= 0)
		(void)shutdown(line->fd, SHUT_RDWR);
	close_owned(&line->fd);
	free(line->body);
	free(line->frame);
	*line = (struct line){ .fd = -1 };
}

/* Fills a part of the frame, which has `before` bytes ahead of it. */
static bool fill(struct line *line, uint8_t *part, size_t before, size_t size)
{
	while (line->received < before + size) {
		size_t done = line->received - before;
		ssize_t n = recv(line->fd, part + done, size - done, MSG_DONTWAIT);

		if (n == 0)
			errno = ECONNRESET;
		if (n <= 0)
			return false;
		line->received += (size_t)n;
	}
	return true;
}

InitRequest *line_receive(struct line *line)
{
	InitRequest *request;
	size_t size;

	if (!fill(line, line->header, 0, FRAME_HEADER))
		return NULL;
	size = frame_length(line->header);
	if (size > MAX_MESSAGE) {
		errno = EMSGSIZE;
		return NULL;
	}
	if (!line->body)
		line->body = malloc(size + 1);
	if (!line->body || !fill(line, line->body, FRAME_HEADER, size))
		return NULL;
	request = init_request__unpack(NULL, size, line->body);
	free(line->body);
	line->body = NULL;
	line->received = 0;
	errno = EBADMSG;
	return request;
}

bool line_flush(struct line *line)
{
	while (line->frame && line->sent < line->size) {
		ssize_t n = send(line->fd, line->frame + line->sent, line->size - line->sent,
				 MSG_DONTWAIT | MSG_NOSIGNAL);

		if (n < 0 && errno == EAGAIN)
			return false;
		if (n < 0) {
			(void)shutdown(line->fd, SHUT_RDWR);
			break;
		}
		line->sent += (size_t)n;
	}
	free(line->frame);
	line->frame = NULL;
	return true;
}

void line_send(struct line *line, const ProtobufCMessage *message)
{
	line->sent = 0;
	line->frame = frame_pack(message, &line->size);
	if (!line->frame)
		(void)shutdown(line->fd, SHUT_RDWR);
	(void)line_flush(line);
}
