/* The parts of `cubby doctor`. */
#pragma once

#include "supervisor/cli/cli.h"

enum verdict { VERDICT_OK, VERDICT_NOTE, VERDICT_FAIL };

/* Prints one finding. After a FAIL, `cubby doctor` exits 1. */
void doctor_say(enum verdict verdict, const char *topic, const char *format, ...) printf_like(3, 4);

/* Looks at the kernel, the cgroups and the installed files, without starting anything. */
void doctor_check_host(void);
