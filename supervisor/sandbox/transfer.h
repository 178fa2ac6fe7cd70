/*
 * Archives into and out of a workspace, through a files worker. This side opens the caller's paths,
 * with the caller's rights, and parses no archive.
 */
#pragma once

#include "common/error.h"
#include "proto/audit.pb-c.h"
#include "proto/channel.pb-c.h"
#include "supervisor/sandbox/download.h"

struct transfer {
	int worker; /* The channel from sandbox_open_files(), or -1 if cubbyd has it. */
	int cancel; /* When this becomes readable, the transfer stops and fails. May be -1. */
	char **excludes;
	size_t n_excludes;

	/* total is 0 if it is not known. */
	void (*progress)(uint64_t done, uint64_t total);
	/* Something that was left out, in one line. It may hold any bytes that a file name can. */
	void (*notice)(const char *text);

	/* With no worker: the pipe that cubbyd's reads a folder from, or the archive that it wrote.
	 */
	int stream;
	/* If set, it is called when `cancel` is readable, and the transfer goes on unless it fails.
	 */
	int (*interrupted)(void *context, struct error *err);
	void *context;

	struct download *download; /* For a URL, with its channel. */

	uint64_t size;	     /* Set on success: the bytes of file content moved. */
	AuditRecord *record; /* If not NULL, it is told of a tool rule that fails the transfer. */
};

/* A pipe that is wide enough for bulk data. */
int transfer_make_pipe(int ends[2], struct error *err) must_check;

/* Fails with "cannot VERB 'PATH'", and the code and the reason that errno stands for. */
int transfer_path_failed(struct error *err, const char *verb, const char *path);

/* A folder, an archive or a URL, opened or checked before any sandbox is made. */
struct source;

int source_open(const char *path, struct source **ret, struct error *err) must_check;
int source_import(struct source *source, struct transfer *transfer, struct error *err) must_check;

/* The descriptor of an archive, which stays the source's; or else -1. */
int source_archive(const struct source *source);

/* NULL unless it is one. */
const char *source_url(const struct source *source);
void source_free(struct source *source);

/* An archive to write or a folder to merge into, checked before any sandbox is made. */
struct destination;

/* Leaves nothing behind if no export follows. */
int destination_open(const char *path, struct destination **ret, struct error *err) must_check;

FilesFormat destination_format(const struct destination *destination);

/*
 * Exports the workspace, or only `subpath` if that is not NULL. In a folder, no file is overwritten
 * that changed after since_ns (CLOCK_REALTIME), which is when the sandbox was created.
 */
int destination_export(struct destination *destination, const char *subpath, int64_t since_ns,
		       struct transfer *transfer, struct error *err) must_check;
void destination_free(struct destination *destination);
