/* Any user of the host can reach a loopback port, but the kernel knows whose each socket is. */
#pragma once

#include "common/error.h"

/* Fails unless the far end of this IPv4 connection is a socket of the caller's or root's. */
int forward_check_peer(int connection, struct error *err) must_check;
