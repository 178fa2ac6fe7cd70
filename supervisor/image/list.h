#pragma once

#include "supervisor/image/shelf.h"

/* Prints the images, and the earlier versions of them that are still in use. */
int image_list(const struct shelf *shelf, bool as_json, struct error *err) must_check;
