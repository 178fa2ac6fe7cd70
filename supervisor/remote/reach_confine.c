/* All that is left to a process which parses what a stranger's server sends. */
#include "supervisor/remote/reach.h"

#include "common/caps.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>

static const struct allowed_call allowed[] = {
	ALLOWED_CONNECTIONS,
	{ SCMP_SYS(getpeername) },

	{ SCMP_SYS(futex) },
	{ SCMP_SYS(getpid) },  /* OpenSSL looks for a fork before it gives random bytes. */
	{ SCMP_SYS(sysinfo) }, /* For qsort(). */
	{ SCMP_SYS(gettimeofday) },
	{ SCMP_SYS(time) },
};

/* Without any, the bounding set cannot be narrowed, and no_new_privs makes it idle. */
static int drop_capabilities(void)
{
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct held[2];

	if (syscall(SYS_capget, &header, held) < 0)
		return -1;
	return held[0].permitted || held[1].permitted ? caps_keep_only(0)
						      : prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
}

int reach_confine(const struct allowed_call *extra, size_t count, struct error *err)
{
	auto_free struct allowed_call *calls = malloc(sizeof allowed + count * sizeof *extra);

	if (!calls || drop_capabilities() < 0 || prctl(PR_SET_DUMPABLE, 0, 0, 0, 0) < 0)
		return fail(err, ERR_INTERNAL, "cannot give up privileges: %m");
	memcpy(calls, allowed, sizeof allowed);
	for (size_t i = 0; i < count; i++)
		calls[ARRAY_LEN(allowed) + i] = extra[i];
	return allowlist_load(calls, ARRAY_LEN(allowed) + count, err);
}
