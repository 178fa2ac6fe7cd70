/* How a launcher process fails: it clears up, sends one Reply with the reason, and exits. */
#include "launcher/launcher.h"

#include <stdarg.h>

static int report_socket = CHANNEL_FD;
static void (*before_report)(enum error_code);

void die_report_to(int socket, void (*clear_up)(enum error_code))
{
	report_socket = socket;
	before_report = clear_up;
}

void die(enum error_code code, const char *format, ...)
{
	void (*clear_up)(enum error_code) = before_report;
	struct error err = { .code = code };
	Failure failure = failure_from_error(&err);
	Reply reply = REPLY__INIT;
	va_list args;

	va_start(args, format);
	(void)vsnprintf(err.message, sizeof err.message, format, args);
	va_end(args);
	before_report = NULL; /* Clearing up may die too. */
	if (clear_up)
		clear_up(code);
	reply.failure = &failure;
	/* No waiting: this process may hold a lock that every tenant needs. */
	_exit(frame_send(report_socket, &reply.base, NULL, deadline_in(0)) < 0 ? 2 : 1);
}

/* `doing` follows "cannot", and names no host path: tenants read it. */
int must(long result, const char *doing)
{
	if (result >= 0)
		return (int)result;
	if (errno == ENOSPC || errno == EDQUOT || errno == ENOMEM || errno == EAGAIN)
		die(ERR_LIMIT_REACHED, "the host has no room to %s (%m); try again later", doing);
	die(ERR_INTERNAL, "cannot %s: %m; run `cubby doctor`", doing);
}

void *must_allocate(void *pointer)
{
	if (!pointer)
		die(ERR_LIMIT_REACHED, "the host is out of memory; try again later");
	return pointer;
}

/* What is formatted once in a launcher's life need not be freed. */
char *must_format(const char *format, ...)
{
	char *text = NULL;
	va_list args;

	va_start(args, format);
	must(vasprintf(&text, format, args), "format a name");
	va_end(args);
	return text;
}
