/* The host's capacity, and how much of it is free. */
#pragma once

#include "common/error.h"
#include "proto/host.pb-c.h"

/* Its strings last until the next time. */
int host_measure(Host *ret, struct error *err) must_check;
