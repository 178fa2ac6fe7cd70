/*
 * What a fault in libarchive can reach: one folder, and the descriptors that it is sent. Each of
 * these ends with a filter that allows no new program, library, socket, signal or process.
 */
#pragma once

#include "common/error.h"

/* For the worker that the launcher starts: the folder becomes its root. */
int confine_to_workspace(int folder, struct error *err) must_check;

/* For a process with the caller's rights: Landlock holds it to the folder, if the kernel can. */
int confine_to_source(int folder, struct error *err) must_check;
int confine_to_destination(int folder, struct error *err) must_check;
