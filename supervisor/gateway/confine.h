#pragma once

#include "common/error.h"

/* Leaves the process its descriptors and threads: it can open, reach, run and signal nothing. */
int gateway_confine(struct error *err) must_check;
