/* Copying an image from a registry, with skopeo. */
#pragma once

#include "common/error.h"

#define REGISTRY_SCHEME "docker://"

/* Whether a SRC that names no file is to be taken for a reference, such as debian:12. */
bool pull_is_reference(const char *source);

/* Makes an OCI layout in an empty folder. */
int pull_image(const char *reference, int folder, struct error *err) must_check;
