/* Running a command through cubbyd. */
#pragma once

#include "supervisor/cli/calls/remote.h"

/*
 * Makes a call of `exec`, relays its streams, and returns the status to exit with, or -1. `report`
 * may be -1. *ret_ran is set if the call got as far as a command.
 */
int cli_exec_in_foreground(const struct arguments *arguments, const Call *call, int report,
			   bool *ret_ran, struct error *err) must_check;
