/*
 * An import into a named workspace, which outlives a failure. It is unpacked in the staging folder,
 * and moved into place once it is whole.
 */
#pragma once

#include "supervisor/files/job.h"
#include "supervisor/files/roots.h"

/* Refused if the workspace holds anything but folders. A failure leaves it as it was. */
int landing_import(struct job *job, const struct root *workspace, int fd, struct error *err)
	must_check;

/* Finishes the moves that an earlier worker was killed among, and empties each staging folder. */
void landing_recover(const struct roots *roots);
