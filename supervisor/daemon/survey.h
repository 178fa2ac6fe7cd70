/* What the launcher lets cubbyd know of the policy in force. */
#pragma once

#include "policy/grants.h"
#include "proto/launcher.pb-c.h"

#include <sys/stat.h>

#define KEEPER_PATIENCE_MS 120000 /* For one reply, which may follow much writing to disk. */
#define COPY_PATIENCE_MS (INT64_C(4) * 60 * 60 * 1000) /* For one that follows a whole disk's. */

struct survey {
	unsigned references;
	Reply *reply;
	const Policy *policy;
	int trails, records; /* Folders: the launcher's audit trails, and its lasting records. */
	struct stat file;
};

/* Returns the latest, asking again if a policy has been applied since. */
struct survey *survey_take(struct error *err) must_check;
void survey_drop(struct survey **survey);
#define auto_survey __attribute__((cleanup(survey_drop)))
