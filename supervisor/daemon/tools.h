/* What the operations must do for tool rules, besides tools_admit(). */
#pragma once

#include "proto/files.pb-c.h"
#include "supervisor/daemon/instance.h"

/* Like tools_admit(), once the template is chosen. `own` is NULL for an admin's. */
int tools_admit_creation(struct call *call, const CreateCall *wanted, const Template *own,
			 struct error *err) must_check;

/* Whether no rule can keep the caller from ending its sandbox, or what runs there. */
bool tools_may_always_end(const struct call *call);

/* For the streams of a command that has started. An approved one's input is closed here. */
int tools_withhold_input(const struct call *call, struct frame_fds *streams, struct error *err)
	must_check;

/* Puts the rule that a files worker went by in the call's record. */
void tools_cite_worker(struct call *call, const FilesRuling *ruling);
