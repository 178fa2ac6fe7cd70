#include "supervisor/sandbox/sandbox.h"

#include "common/paths.h"

#include <fcntl.h>
#include <sys/socket.h>

#define MAX_REPLY (16 * MIB)

/* vfork() rather than posix_spawn(), which maps a stack and resets every signal: the launcher does.
 */
static int spawn_launcher(int channel)
{
	static char *const argv[] = { "cubby-launcher", NULL }, *const no_variables[] = { NULL };
	volatile int cause = 0;
	/* NOLINTBEGIN(clang-analyzer-security.insecureAPI.vfork,clang-analyzer-unix.Vfork) */
	pid_t pid = vfork();

	if (pid == 0) {
		if (dup2(channel, CHANNEL_FD) >= 0 && fcntl(CHANNEL_FD, F_SETFD, 0) >= 0)
			(void)execve(LAUNCHER_PATH, argv, no_variables);
		cause = errno;
		_exit(1);
	}
	/* NOLINTEND(clang-analyzer-security.insecureAPI.vfork,clang-analyzer-unix.Vfork) */
	if (cause)
		errno = cause;
	return pid < 0 || cause ? -1 : 0;
}

static int lost_keeper(struct error *err)
{
	return fail(err, ERR_UNAVAILABLE,
		    "the launcher has gone (%m), and the sandbox with it; try again");
}

/* Takes the first descriptor of the reply into *ret_fd, if that is not NULL. */
static Reply *await_reply(int keeper, int *ret_fd, struct error *err)
{
	auto_fds struct frame_fds fds = { 0 };
	Reply *reply = frame_receive(keeper, &reply__descriptor, MAX_REPLY, &fds, NO_DEADLINE);

	if (!reply) {
		(void)lost_keeper(err);
	} else if (reply->failure) {
		(void)failure_to_error(reply->failure, err);
		frame_message_free(&reply);
	} else if (ret_fd && fds.count > 0) {
		*ret_fd = take_fd(&fds.fd[0]);
	}
	return reply;
}

static int launch(struct sandbox *sandbox, const char *tenant, Request *request,
		  const struct frame_fds *fds, struct error *err)
{
	int ends[2], spawned;

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
		return fail(err, ERR_UNAVAILABLE, "cannot make a socket: %m");
	sandbox->keeper = ends[0];
	spawned = spawn_launcher(ends[1]);
	close_owned(&ends[1]);
	if (spawned < 0 && errno == EACCES)
		return fail(err, ERR_DENIED,
			    "only members of the group cubby may start sandboxes; ask the admin to "
			    "run `usermod -aG cubby USER`, then log in again");
	if (spawned < 0)
		return fail(err, ERR_UNAVAILABLE,
			    "cannot start the launcher: %m; run `cubby doctor`");
	request->tenant = (char *)tenant;
	/* A launcher that refuses at once may have gone already, leaving its reason to be read. */
	if (frame_send(sandbox->keeper, &request->base, fds, NO_DEADLINE) < 0 && errno != EPIPE)
		return lost_keeper(err);
	sandbox->reply = await_reply(sandbox->keeper, &sandbox->init, err);
	if (!sandbox->reply)
		return -1;
	sandbox->info = sandbox->reply->sandbox;
	return 0;
}

int sandbox_create(struct sandbox *sandbox, const char *tenant, Create *create,
		   const struct frame_fds *loans, struct error *err)
{
	Request request = REQUEST__INIT;

	request.operation_case = REQUEST__OPERATION_CREATE;
	request.create = create;
	return launch(sandbox, tenant, &request, loans, err);
}

int sandbox_reopen(struct sandbox *sandbox, const char *tenant, const char *id, struct error *err)
{
	Request request = REQUEST__INIT;

	request.operation_case = REQUEST__OPERATION_REOPEN;
	request.reopen = (char *)id;
	return launch(sandbox, tenant, &request, NULL, err);
}

int sandbox_describe(struct sandbox *sandbox, const char *tenant, struct error *err)
{
	Request request = REQUEST__INIT;

	request.operation_case = REQUEST__OPERATION_DESCRIBE;
	request.describe = true;
	return launch(sandbox, tenant, &request, NULL, err);
}

int sandbox_explain(struct sandbox *sandbox, const char *tenant, const char *template,
		    struct error *err)
{
	Request request = REQUEST__INIT;

	request.operation_case = REQUEST__OPERATION_EXPLAIN;
	request.explain = (char *)template;
	return launch(sandbox, tenant, &request, NULL, err);
}

static int tell(const struct sandbox *sandbox, const Request *request, struct error *err)
{
	return frame_send(sandbox->keeper, &request->base, NULL, NO_DEADLINE) < 0 ? lost_keeper(err)
										  : 0;
}

static Reply *ask(const struct sandbox *sandbox, const Request *request, int *ret_fd,
		  struct error *err)
{
	return tell(sandbox, request, err) < 0 ? NULL : await_reply(sandbox->keeper, ret_fd, err);
}

int sandbox_open_files(const struct sandbox *sandbox, bool writing, struct error *err)
{
	Request request = REQUEST__INIT;
	OpenFiles open_files = OPEN_FILES__INIT;
	auto_message Reply *reply = NULL;
	int worker = -1;

	open_files.writing = writing;
	request.operation_case = REQUEST__OPERATION_OPEN_FILES;
	request.open_files = &open_files;
	reply = ask(sandbox, &request, &worker, err);
	if (!reply)
		return -1;
	return worker >= 0 ? worker : fail(err, ERR_UNAVAILABLE, "too many files are open");
}

int sandbox_note(const struct sandbox *sandbox, AuditRecord *entry, struct error *err)
{
	Request request = REQUEST__INIT;

	request.operation_case = REQUEST__OPERATION_NOTE;
	request.note = entry;
	return tell(sandbox, &request, err);
}

int sandbox_finish(struct sandbox *sandbox, bool keep, struct error *err)
{
	Request request = REQUEST__INIT;
	Finish finish = FINISH__INIT;

	finish.keep = keep;
	request.operation_case = REQUEST__OPERATION_FINISH;
	request.finish = &finish;
	sandbox->farewell = ask(sandbox, &request, NULL, err);
	return sandbox->farewell ? 0 : -1;
}

void sandbox_done(struct sandbox *sandbox)
{
	close_owned(&sandbox->init);
	close_owned(&sandbox->keeper);
	frame_message_free(&sandbox->reply);
	frame_message_free(&sandbox->farewell);
	sandbox->info = NULL;
}
