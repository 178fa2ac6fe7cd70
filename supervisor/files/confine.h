/*
 * What a fault in libarchive can reach: its folders, and the descriptors that it is sent. Each of
 * these ends with a filter that allows no new program, library, socket, signal or process.
 */
#pragma once

#include "proto/frame.h"

/* For the worker that the launcher starts: the first folder becomes its root. */
int confine_to_workspace(const struct frame_fds *folders, struct error *err) must_check;

/* For a process with the caller's rights: Landlock holds it to the folder, if the kernel can. */
int confine_to_source(const struct frame_fds *folders, struct error *err) must_check;
int confine_to_destination(const struct frame_fds *folders, struct error *err) must_check;

/* Like a workspace's worker, but it also keeps what it takes to set any owner and any mode. */
int confine_to_copy(const struct frame_fds *folders, struct error *err) must_check;
