/* What a gateway that has been taken over can still do. */
#include "supervisor/gateway/confine.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <cmocka.h>

/* The filter's own error, which the kernel gives for none of these. */
#define REFUSED(...) (syscall(__VA_ARGS__) < 0 && errno == ENOSYS)

static int first_allowed(pid_t parent)
{
	const bool refused[] = {
		REFUSED(SYS_openat, AT_FDCWD, "/", O_RDONLY),
		REFUSED(SYS_newfstatat, AT_FDCWD, "/", &(struct stat){ 0 }, AT_EMPTY_PATH),
		REFUSED(SYS_unlinkat, -1, "x", 0),
		REFUSED(SYS_execve, "", NULL, NULL),
		REFUSED(SYS_socket, AF_UNIX, SOCK_STREAM, 0),
		REFUSED(SYS_socketpair, AF_UNIX, SOCK_DGRAM, 0, (int[2]){ 0 }),
		REFUSED(SYS_connect, -1, NULL, 0),
		REFUSED(SYS_sendto, -1, "", 0, MSG_FASTOPEN | MSG_NOSIGNAL, NULL, 0),
		REFUSED(SYS_sendmsg, -1, NULL, MSG_FASTOPEN | MSG_NOSIGNAL),
		REFUSED(SYS_kill, parent, 0),
		REFUSED(SYS_tgkill, parent, parent, 0),
		REFUSED(SYS_fcntl, -1, F_SETOWN, parent),
		REFUSED(SYS_ioctl, -1, 0, NULL),
		REFUSED(SYS_process_vm_readv, parent, NULL, 0, NULL, 0, 0),
		!REFUSED(SYS_sendto, -1, "", 0, MSG_NOSIGNAL, NULL, 0),
		!REFUSED(SYS_socketpair, AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, (int[2]){ 0 }),
	};

	for (size_t i = 0; i < ARRAY_LEN(refused); i++)
		if (!refused[i])
			return (int)i + 1;
	return 0;
}

static void it_reaches_nothing_but_its_descriptors(void **state)
{
	pid_t parent = getpid(), child = fork();
	struct error err;
	int status;

	(void)state;
	if (child == 0)
		(void)syscall(SYS_exit_group,
			      gateway_confine(&err) < 0 ? 100 : first_allowed(parent));
	assert_int_equal(waitpid(child, &status, 0), child);
	assert_int_equal(status, 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(it_reaches_nothing_but_its_descriptors),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
