/* One request before the template's tool rules. A template with none has no hearing. */
#pragma once

#include "policy/tool_rules.h"
#include "proto/files.pb-c.h"

#include <limits.h>

struct hearing {
	struct tool_rules rules;
	const FilesRequest *request;
	struct ruling stopped_by; /* Its `rule` is 0 until one stops the request. */
	char landed[2][PATH_MAX]; /* The request's path, and a move's target. */
};

/* Notes where one of the request's paths has landed. Fails if it was approved for elsewhere. */
int hearing_land(struct hearing *hearing, bool is_target, const char *path, struct error *err)
	must_check;

/* For these MAY_ rights. What was approved is allowed. */
struct ruling hearing_judge(const struct hearing *hearing, const char *path, unsigned rights);

/* Fails unless that allows. */
int hearing_permit(struct hearing *hearing, const char *path, unsigned rights, struct error *err)
	must_check;

/* Fills in `ruling` and returns it, or NULL if no rule stopped the request. */
FilesRuling *hearing_report(struct hearing *hearing, FilesRuling *ruling);
