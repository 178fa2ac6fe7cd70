/* How a snapshot is referred to. Pure functions. */
#pragma once

#include "policy/rules.h"

#define SNAPSHOT_NAME_SIZE (2 * (NAME_MAX_LENGTH + 1))
#define SNAPSHOT_NAME_RULE "NAME or NAME:TAG, each " NAME_RULE

/* [TENANT/]NAME[:TAG], in normal form: with no tenant, and no tag if that is "default". */
bool snapshot_name_parse(const char *text, const char *tenant, char ret[SNAPSHOT_NAME_SIZE])
	must_check;
