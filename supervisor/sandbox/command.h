/* Giving init its command. Init is not trusted: its replies are bounded and checked. */
#pragma once

#include "supervisor/sandbox/exec.h"
#include "supervisor/sandbox/sandbox.h"

struct command {
	const struct sandbox *sandbox;
	int pipes[3]; /* The far end of each standard stream that is a pipe, or -1. */
	int terminal; /* Likewise. */
	InitEvent *event;
	const Exit *exit; /* Set once the command and all that it started are dead. */
};

#define COMMAND_NONE                                    \
	{                                               \
		.pipes = { -1, -1, -1 }, .terminal = -1 \
	}
#define auto_command __attribute__((cleanup(command_done)))

/* Records the command in the audit trail, and starts it. It may have ended already on return. */
int command_exec(struct command *command, const struct sandbox *sandbox, Exec *exec,
		 struct error *err) must_check;

void command_signal(const struct command *command, int number);

/* Blocks until command->exit is set, which it will not do if sandbox->init is readable. */
int command_wait(struct command *command, struct error *err) must_check;

void command_done(struct command *command);
