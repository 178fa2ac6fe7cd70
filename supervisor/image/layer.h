/* Unpacking a tar as the top layer of a stack, with the effect that it would have on their whole.
 */
#pragma once

#include "supervisor/files/job.h"
#include "supervisor/image/stack.h"

/* The top layer starts empty. `lax` is as for reader_open_plain(). The umask must be 0. */
int layer_unpack(struct job *job, const struct stack *stack, int tar, bool lax, struct error *err)
	must_check;
