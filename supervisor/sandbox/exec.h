/* What `cubby run` and cubbyd both check and record of a command. */
#pragma once

#include "common/error.h"
#include "proto/audit.pb-c.h"
#include "proto/init.pb-c.h"

#define SHA256_TEXT 65

/* Refuses a time-out that the spec does not allow. */
int exec_check_timeout(const Exec *exec, const Spec *spec, struct error *err) must_check;

/* Fills in the record of a command's start, which then points into exec and hash. */
int exec_describe(const Exec *exec, const Spec *spec, AuditRecord *entry, char hash[SHA256_TEXT],
		  struct error *err) must_check;

/* How many of a command's first words are kept to show it by. */
size_t exec_count_shown(char *const *argv, size_t count);

/* Fills in the record of a command's end, which then points into argv and usage. */
void exec_describe_end(char **argv, size_t count, const Exit *exit, const Spec *spec,
		       AuditRecord *entry, Usage *usage);

/* Whether an Exit from a process that is not trusted can be used. */
bool exec_exit_ok(const Exit *exit);

/* "exited", "signaled", "timeout", "out_of_memory" or "lost". */
const char *exec_reason(const Exit *exit);
