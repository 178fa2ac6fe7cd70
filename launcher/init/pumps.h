/*
 * A lane's side of a command's streams, in a lasting sandbox. Output goes into the backlog if the
 * command is framed, and otherwise into a second pipe. Either way it ends with the command, whoever
 * still holds the stream; what such a process writes later is thrown away.
 *
 * One wait cannot be avoided here. A process that blocks in splice() or sendfile() between a socket
 * and one of these pipes holds the pipe's lock, and every call on the pipe waits for that. So an
 * owner needs a deadline of its own, after which it stops the sandbox.
 */
#pragma once

#include "launcher/init/backlog.h"
#include "launcher/init/init.h"

enum { PUMP_OUTPUT, PUMP_ERROR, PUMP_TERMINAL, N_PUMPS };
#define PUMPS_WATCHES (2 * N_PUMPS)

struct pump {
	int from, to; /* `to` is the second pipe. */
	size_t left;  /* What is still to be passed on, once the command has ended. */
	bool blocked, widened;
};

struct pumps {
	struct pump out[N_PUMPS];
	int input;
	int inner_terminal; /* Held, so that the command can close its terminal and reopen it. */
	struct backlog *backlog; /* NULL unless framed. */
	Exec__Stream kinds[3];
	WindowSize window;
	bool open_input, awaited, resized, ended;
};

void pumps_init(struct pumps *pumps);
void pumps_close(struct pumps *pumps);

/* Before the streams exist. */
void pumps_plan(struct pumps *pumps, const Exec *exec, struct backlog *backlog);

/* Takes the far ends of the streams from fds, and leaves there those that are for the owner. */
int pumps_open(struct pumps *pumps, struct frame_fds *fds) must_check;

/* `keep` is as for backlog_room(). Returns whether there is work that no event will announce. */
bool pumps_watch(const struct pumps *pumps, uint64_t keep, struct pollfd events[PUMPS_WATCHES]);
void pumps_attend(struct pumps *pumps, uint64_t keep, const struct pollfd events[PUMPS_WATCHES]);

/* The command has ended. What it wrote is still to be flushed. */
void pumps_end(struct pumps *pumps);
bool pumps_flushed(const struct pumps *pumps);

/* Goes on with `input` or `end_input`. False means to try again when pumps->input is writable. */
bool pumps_feed(struct pumps *pumps, const InitRequest *request, size_t *done);

void pumps_resize(struct pumps *pumps, const WindowSize *window);
