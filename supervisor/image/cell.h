/*
 * A cell is a child that does one step on hostile input: under ids that nothing else has, rooted in
 * one folder, and behind a filter that allows no program, socket, signal or process. It answers as
 * the files worker does, and its answers are hostile too.
 */
#pragma once

#include "proto/frame.h"
#include "supervisor/files/job.h"

/* Above the launcher's ranges. Cells that touch layers have the 65,536 from the first. */
#define CELL_FIRST_ID 0x7fb00000U
#define CELL_READER_ID (CELL_FIRST_ID + 0x10000)
#define CELL_SKOPEO_ID (CELL_READER_ID + 1)

enum cell_role {
	CELL_DECODER, /* Opens nothing. */
	CELL_SOURCE,  /* Reads a folder of the host's, whoever owns what is in it. */
	CELL_READER,  /* Reads layers. */
	CELL_WRITER,  /* Reads layers, and writes the one that is its root. */
};

struct cell_task {
	enum cell_role role;
	int root;	/* From cell_mount(). */
	const int *fds; /* All others that it keeps. */
	size_t n_fds;
	int (*run)(struct job *job, void *context, struct error *err);
	void *context;
};

struct cell {
	pid_t pid;
	int channel;
	uint64_t done, total; /* Its progress. */
	FilesReply *result;   /* Once it has succeeded. */
	int fd;		      /* The last that it sent, for the taking. */
};

#define NO_CELL                         \
	{                               \
		.channel = -1, .fd = -1 \
	}

/* Once, first. From then on SIGINT, SIGTERM and SIGHUP only make cell_poll() fail. */
int cell_prepare(struct error *err) must_check;

/* The signal that came, or 0. */
int cell_interruption(void);

/* A folder as that role is to see it: alone, and read-only for all but a writer. Sets errno. */
int cell_mount(int folder, enum cell_role role) must_check;

int cell_start(struct cell *cell, const struct cell_task *task, struct error *err) must_check;

/* poll(), for a fifth of a second at most. */
int cell_poll(struct pollfd *events, size_t count, struct error *err) must_check;

/* Waits as long for one answer, and takes it in. The cell's failure is this one's. */
int cell_hear(struct cell *cell, struct error *err) must_check;

/* Ends it, if it still runs. */
void cell_done(struct cell *cell);
#define auto_cell __attribute__((cleanup(cell_done)))

/* For a child, after its last change of ids. `lifeline` is a socket whose peer the parent has. */
int cell_follow_parent(int lifeline) must_check;
