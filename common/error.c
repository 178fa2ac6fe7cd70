#include "common/error.h"

#include <stdarg.h>
#include <stdio.h>

static const char *const names[] = {
	[ERR_INTERNAL] = "internal",
	[ERR_INVALID_ARGUMENT] = "invalid_argument",
	[ERR_INVALID_PATH] = "invalid_path",
	[ERR_UNAUTHENTICATED] = "unauthenticated",
	[ERR_DENIED] = "denied",
	[ERR_NOT_FOUND] = "not_found",
	[ERR_FILE_NOT_FOUND] = "file_not_found",
	[ERR_BUSY] = "busy",
	[ERR_IN_USE] = "in_use",
	[ERR_INVALID_STATE] = "invalid_state",
	[ERR_TRANSFER_TOO_LARGE] = "transfer_too_large",
	[ERR_IMPORT_TOO_LARGE] = "import_too_large",
	[ERR_EXPORT_TOO_LARGE] = "export_too_large",
	[ERR_LIMIT_REACHED] = "limit_reached",
	[ERR_DISK_FULL] = "disk_full",
	[ERR_UNAVAILABLE] = "unavailable",
};

void error_set(struct error *err, enum error_code code, const char *format, ...)
{
	char message[sizeof err->message]; /* An argument may be err->message itself. */
	int saved = errno;
	va_list args;

	va_start(args, format);
	(void)vsnprintf(message, sizeof message, format, args);
	va_end(args);
	memcpy(err->message, message, strlen(message) + 1);
	err->code = code;
	errno = saved;
}

const char *error_name(enum error_code code)
{
	return names[code];
}

enum error_code error_from_name(const char *name)
{
	for (size_t code = 0; code < ARRAY_LEN(names); code++)
		if (streq(names[code], name))
			return (enum error_code)code;
	return ERR_INTERNAL;
}
