#pragma once

#include "supervisor/image/shelf.h"

/* Imports SRC, and prints the image's id. Whatever happens, a sweep should follow. */
int image_import(const struct shelf *shelf, const char *name, const char *source, struct error *err)
	must_check;
