#include "supervisor/daemon/notify.h"

#include "common/fs.h"

#include <stddef.h>
#include <sys/un.h>

#define FIRST_PASSED_FD 3
#define LISTENER_NAME "http"

static int inherited = -1;

static void tell(const char *text, int fd)
{
	const char *path = getenv("NOTIFY_SOCKET");
	const size_t length = path ? strlen(path) : 0;
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	union {
		struct cmsghdr header;
		char room[CMSG_SPACE(sizeof fd)];
	} control = { { CMSG_LEN(sizeof fd), SOL_SOCKET, SCM_RIGHTS } };
	const struct msghdr message = {
		.msg_name = &address,
		.msg_namelen = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + length),
		.msg_iov = &(struct iovec){ (char *)text, strlen(text) },
		.msg_iovlen = 1,
		.msg_control = &control,
		.msg_controllen = fd < 0 ? 0 : sizeof control,
	};
	auto_close int manager = -1;

	if (length == 0 || length >= sizeof address.sun_path)
		return;
	memcpy(address.sun_path, path, length);
	if (*path == '@') /* An abstract name. */
		address.sun_path[0] = '\0';
	memcpy(CMSG_DATA(&control.header), &fd, sizeof fd);
	manager = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	(void)sendmsg(manager, &message, MSG_NOSIGNAL);
}

void notify_start(void)
{
	if (strtol(getenv("LISTEN_PID") ?: "", NULL, 10) == getpid() &&
	    streq(getenv("LISTEN_FDNAMES") ?: "", LISTENER_NAME) &&
	    fcntl(FIRST_PASSED_FD, F_SETFD, FD_CLOEXEC) == 0 &&
	    fcntl(FIRST_PASSED_FD, F_SETFL, O_NONBLOCK) == 0)
		inherited = FIRST_PASSED_FD;
}

/* The port is free at once, though systemd, or a gateway that is dying, has yet to close its copy.
 */
void notify_drop_listener(int *listener)
{
	if (*listener < 0)
		return;
	(void)shutdown(*listener, SHUT_RDWR);
	close_owned(listener);
	notify_keep_listener(-1);
}

int notify_take_listener(const struct sockaddr *address, socklen_t size)
{
	struct sockaddr_storage own;
	socklen_t own_size = sizeof own;

	if (getsockname(inherited, (struct sockaddr *)&own, &own_size) < 0 || own_size > size ||
	    memcmp(&own, address, own_size) != 0)
		notify_drop_listener(&inherited);
	return take_fd(&inherited);
}

void notify_keep_listener(int listener)
{
	tell("FDSTOREREMOVE=1\nFDNAME=" LISTENER_NAME, -1);
	if (listener >= 0)
		tell("FDSTORE=1\nFDNAME=" LISTENER_NAME, listener);
}

void notify_ready(void)
{
	notify_drop_listener(&inherited);
	tell("READY=1", -1);
}
