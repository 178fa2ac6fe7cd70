/* Frames on a socket, a part at a time, for a process that must never wait for the other end. */
#pragma once

#include "launcher/init/init.h"

struct line {
	int fd; /* -1 while it is closed. */
	uint8_t header[FRAME_HEADER], *body;
	size_t received; /* Of both. */
	uint8_t *frame;	 /* On its way out. */
	size_t size, sent;
};

void line_close(struct line *line);

/* NULL with EAGAIN until a whole request has come. After any other error, close the line. */
InitRequest *line_receive(struct line *line) must_check;

/* Returns whether nothing is left to send. A failure shows when all that came has been received. */
bool line_flush(struct line *line);

/* Only when nothing is left to send. */
void line_send(struct line *line, const ProtobufCMessage *message);
