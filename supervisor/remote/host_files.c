#include "supervisor/remote/host_files.h"

#include "proto/frame.h"
#include "supervisor/remote/reach.h"

#include <fcntl.h>
#include <sys/socket.h>

#define ANSWER_MS 5000

static const char *const paths[HOST_FILES] = { "/etc/resolv.conf", "/etc/hosts" };
static const Failure empty = FAILURE__INIT; /* Only a descriptor's carrier. */
static int files[HOST_FILES] = { -1, -1 };
static int opener = -1;

void host_files_open(void)
{
	for (int i = 0; i < HOST_FILES; i++)
		files[i] = open(paths[i], O_RDONLY | O_CLOEXEC);
}

/* It takes no path and parses nothing, so its parent can get only these files from it. */
static _Noreturn void serve(int channel)
{
	static const struct allowed_call opening[] = { { SCMP_SYS(openat), 2, UINT32_MAX,
							 O_RDONLY | O_CLOEXEC } };
	struct error err;
	uint8_t wanted;

	if (dup2(channel, 0) < 0 || close_range(1, UINT_MAX, 0) < 0 ||
	    reach_confine(opening, ARRAY_LEN(opening), &err) < 0)
		_exit(1);
	while (read(0, &wanted, 1) == 1 && wanted < HOST_FILES) {
		auto_close int file = open(paths[wanted], O_RDONLY | O_CLOEXEC);

		if (frame_send(0, &empty.base, &(struct frame_fds){ file >= 0, { file } },
			       NO_DEADLINE) < 0)
			break;
	}
	_exit(0);
}

int host_files_follow(void)
{
	int ends[2];
	pid_t child;

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
		return -1;
	child = fork();
	if (child == 0)
		serve(ends[1]);
	opener = ends[0];
	close_owned(&ends[1]);
	return child < 0 ? -1 : 0;
}

/* If the child fails, the files stay as they last were. */
int host_files_get(enum host_file file)
{
	auto_fds struct frame_fds fds = { 0 };
	auto_message Failure *answer = NULL;

	if (opener >= 0 && write(opener, &(uint8_t){ file }, 1) == 1)
		answer = frame_receive(opener, &failure__descriptor, 0, &fds,
				       deadline_in(ANSWER_MS));
	if (answer) {
		close_owned(&files[file]);
		files[file] = fds.count > 0 ? take_fd(&fds.fd[0]) : -1;
	} else {
		close_owned(&opener);
	}
	return files[file];
}
