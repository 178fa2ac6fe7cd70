/* A command in the foreground, as its caller holds it, whether init or cubbyd started it. */
#pragma once

#include "supervisor/sandbox/exec.h"
#include "supervisor/sandbox/sandbox.h"

struct command {
	const char *sandbox_id;
	const Spec *spec;
	bool lasting;	   /* Its sandbox goes on, and so may processes that it started. */
	int pipes[3];	   /* The far end of each standard stream that is a pipe, or -1. */
	int terminal;	   /* Likewise. */
	bool output_ended; /* Set by whoever reads those. */
	const Exit *exit;  /* Set once it has ended. */

	/* Until it has, call hear() when `news` is readable, or now and then while that is -1. */
	int news;
	int (*hear)(struct command *command, struct error *err);
	void (*signal)(struct command *command, int number);
};

#define COMMAND_NONE                                                \
	{                                                           \
		.pipes = { -1, -1, -1 }, .terminal = -1, .news = -1 \
	}

/* Takes the streams that `exec` asked for, and checks that each is what it should be. */
int command_take_streams(struct command *command, const Exec *exec, struct frame_fds *fds,
			 struct error *err) must_check;
void command_done(struct command *command);

/* The command of a one-shot sandbox. Init is not trusted: its replies are bounded and checked. */
struct init_command {
	struct command command;
	const struct sandbox *sandbox;
	const Exec *exec;
	InitEvent *event;
};

/* Records the command in the audit trail, and starts it. It may have ended already on return. */
int init_command_start(struct init_command *run, const struct sandbox *sandbox, Exec *exec,
		       struct error *err) must_check;
void init_command_done(struct init_command *run);
