/*
 * The gateway runs as the user cubby, whose state and launcher a fault in it must not reach. The
 * filter is all that stands between: keep out of it every call that takes a path, an address or
 * another process.
 */
#include "supervisor/gateway/confine.h"

#include "supervisor/allowlist.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/prctl.h>

#define FCNTL(command)                                  \
	{                                               \
		SCMP_SYS(fcntl), 1, UINT32_MAX, command \
	}
#define TCP_OPTION(name)                                                \
	{                                                               \
		SCMP_SYS(setsockopt), 1, UINT32_MAX, IPPROTO_TCP,       \
		{                                                       \
			{                                               \
				2, SCMP_CMP_MASKED_EQ, UINT32_MAX, name \
			}                                               \
		}                                                       \
	}

int gateway_confine(struct error *err)
{
	const struct allowed_call calls[] = {
		ALLOWED_THREADS,
		{ SCMP_SYS(eventfd2) },
		{ SCMP_SYS(pipe2) },
		{ SCMP_SYS(splice) },
		{ SCMP_SYS(sendfile) },
		{ SCMP_SYS(writev) },
		{ SCMP_SYS(lseek) },
		FCNTL(F_GETFL),
		FCNTL(F_SETFL),
		FCNTL(F_GETFD),
		FCNTL(F_SETFD),
		FCNTL(F_SETPIPE_SZ),

		{ SCMP_SYS(accept4) },
		{ SCMP_SYS(getsockname) },
		{ SCMP_SYS(shutdown) },
		{ SCMP_SYS(recvfrom) },
		{ SCMP_SYS(recvmsg) },
		/* With MSG_FASTOPEN these would connect, and so would a datagram pair's. */
		{ SCMP_SYS(sendto), 3, MSG_FASTOPEN, 0 },
		{ SCMP_SYS(sendmsg), 2, MSG_FASTOPEN, 0 },
		{ SCMP_SYS(socketpair), 1, 0xf, SOCK_STREAM },
		TCP_OPTION(TCP_NODELAY),
		TCP_OPTION(TCP_CORK),

		/* For abort(). */
		{ SCMP_SYS(getpid) },
		{ SCMP_SYS(gettid) },
		{ SCMP_SYS(tgkill), 0, UINT32_MAX, (uint64_t)getpid() },
	};

	/* Its memory holds tokens. */
	if (prctl(PR_SET_DUMPABLE, 0, 0, 0, 0) < 0 || chdir("/") < 0)
		return fail(err, ERR_INTERNAL, "cannot confine the gateway: %m");
	return allowlist_load(calls, ARRAY_LEN(calls), err);
}
