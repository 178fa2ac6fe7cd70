/* The two questions that cells answer about an image. What they say is checked before it is kept.
 */
#pragma once

#include "supervisor/image/cell.h"
#include "supervisor/image/shelf.h"
#include "supervisor/image/stack.h"

/* The files of an image's layers. */
struct blobs {
	size_t count; /* 0 for a root filesystem. */
	int fds[MAX_LAYERS];
	const char *digests[MAX_LAYERS]; /* Each may be "". */
	uint64_t sizes[MAX_LAYERS];
	bool names_architecture;
};

void blobs_done(struct blobs *blobs);
#define auto_blobs __attribute__((cleanup(blobs_done)))

/* What is in a folder from cell_mount()? Gives the draft its layers.
 */
int image_survey_source(int mount, enum cell_role role, struct draft *draft, struct blobs *blobs,
			struct error *err) must_check;

/* What accounts do the layers have, and can this host run them? */
int image_survey_layers(const struct stack *stack, bool check_architecture, struct draft *draft,
			struct error *err) must_check;

/* Adds a layer with no folder yet. */
Layer *draft_add_layer(struct draft *draft, const char *digest);
