/* Reading a command line as tool rules must. Pure functions, in time that is linear in the text. */
#pragma once

#include "common/base.h"
#include "proto/command.pb-c.h"

/* In a list of words, a space lies between two, and this stands for a space inside one. */
#define SHELL_INNER_SPACE '\n'

/* The TEXT of `sh -c TEXT`, `bash -c TEXT` or `bash -l -c TEXT`, or NULL. */
const char *shell_text_of(const Exec *exec);

/*
 * Whether the shell would run exactly one program, with words that it does not expand. They go to
 * `words`, which has room for the text.
 */
bool shell_read_plain(const char *text, char *words) must_check;

/*
 * A guess at all that any text might run: its parts between operators, with no regard to quotes,
 * and a NUL after each. `parts` has room for the text. Returns how much of that they take.
 */
size_t shell_split(const char *text, char *parts);

/* Whether the word may come before the program: an assignment, an option, `env`, `then`. */
bool shell_leads_in(const char *word, size_t length);
