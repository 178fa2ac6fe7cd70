/* For a call that a tool rule may hold. */
#pragma once

#include "supervisor/dialogue.h"

/* Like dialogue_next(), but passes over the answer that says so, and waits for the next. */
int cli_await_approval(struct dialogue *remote, struct error *err) must_check;
