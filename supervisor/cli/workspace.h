/* Copying a workspace in and out, with progress, notices and an audit record. */
#pragma once

#include "supervisor/cli/cli.h"
#include "supervisor/sandbox/sandbox.h"
#include "supervisor/sandbox/transfer.h"

#define auto_source __attribute__((cleanup(source_owned)))
#define auto_destination __attribute__((cleanup(destination_owned)))

static inline void source_owned(struct source **source)
{
	source_free(*source);
}

static inline void destination_owned(struct destination **destination)
{
	destination_free(*destination);
}

/* A transfer that obeys --exclude, and shows its progress and notices. */
struct transfer workspace_transfer(const struct arguments *arguments, int worker, int cancel);

/* Both obey --exclude, and export obeys --path. They fail when `cancel` becomes readable. */
int workspace_import(const struct sandbox *sandbox, struct source *source,
		     const struct arguments *arguments, int cancel, struct error *err) must_check;
int workspace_export(const struct sandbox *sandbox, struct destination *destination,
		     const struct arguments *arguments, int cancel, struct error *err) must_check;
