/* Telling what a folder holds, and reading the JSON of an OCI layout or of `docker save`. */
#pragma once

#include "policy/compiler/arena.h"
#include "supervisor/files/job.h"
#include "supervisor/image/image.h"

struct manifest {
	struct arena arena;
	ImageSurvey survey;
	int blobs[MAX_LAYERS]; /* One for each of survey.blobs. */
};

/* It starts zeroed. Of a root filesystem it finds no layers. */
int manifest_read(struct job *job, int folder, struct manifest *manifest, struct error *err)
	must_check;

void manifest_done(struct manifest *manifest);
#define auto_manifest __attribute__((cleanup(manifest_done)))

/* Whether a sandbox can be given this NAME=value. */
bool manifest_variable_ok(const char *variable);
