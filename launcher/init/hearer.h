/* One link to a lane, and what its far end has yet to hear. */
#pragma once

#include "launcher/init/line.h"
#include "launcher/init/story.h"

struct hearer {
	struct line line;
	Attach__Role role;
	struct story *story; /* Until it has heard its part. */
	uint64_t offset, until;
	bool live;   /* It hears output while the command runs. */
	bool behind; /* There is more to say at once. */
	bool hushed; /* It has been told that no more will come. */
	bool stale;  /* The lane has gone on to another command. */
	uint64_t pongs;
	int64_t last_progress;
	InitRequest *input; /* Nothing more is read until the command has taken this. */
	size_t input_done;
};

/* Takes fd. `story` may be NULL. */
void hearer_open(struct hearer *hearer, int fd, const Attach *attach, struct story *story);
void hearer_close(struct hearer *hearer);

/* Says what it can without waiting. Returns whether that included the Exit or the Failure. */
bool hearer_speak(struct hearer *hearer, bool reusable);

bool hearer_is_owed(const struct hearer *hearer);
struct pollfd hearer_watch(const struct hearer *hearer);
