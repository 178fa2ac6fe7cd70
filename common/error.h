/* The one error type. Programs match the code; people read the message. */
#pragma once

#include "common/base.h"

enum error_code {
	ERR_INTERNAL,
	ERR_INVALID_ARGUMENT,
	ERR_INVALID_PATH,
	ERR_UNAUTHENTICATED,
	ERR_DENIED,
	ERR_NOT_FOUND,
	ERR_FILE_NOT_FOUND,
	ERR_BUSY,
	ERR_IN_USE,
	ERR_INVALID_STATE,
	ERR_TRANSFER_TOO_LARGE,
	ERR_IMPORT_TOO_LARGE,
	ERR_EXPORT_TOO_LARGE,
	ERR_LIMIT_REACHED,
	ERR_DISK_FULL,
	ERR_UNAVAILABLE,
};

struct error {
	enum error_code code;
	char message[1024];
};

/* Fills in err and leaves errno alone. The format may use %m. */
void error_set(struct error *err, enum error_code code, const char *format, ...) printf_like(3, 4);

/* For `return fail(err, code, format, ...)`. A macro, so that analysers see the -1. */
#define fail(...) (error_set(__VA_ARGS__), -1)

/* The code as users see it, such as "not_found". */
const char *error_name(enum error_code code);

/* The reverse; an unknown name is ERR_INTERNAL. */
enum error_code error_from_name(const char *name);
