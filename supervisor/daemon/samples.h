/* A sandbox's recent measurements, in memory: a few, and more once they have been asked for. */
#pragma once

#include "supervisor/daemon/instance.h"

/* Passes over one that comes very soon after the last. */
void samples_add(struct instance *instance, const Usage *usage);

/* A usage call with `history`, on the call's sandbox. */
int samples_answer(struct call *call, struct error *err) must_check;
