#include "supervisor/sandbox/sandbox.h"

#include "common/paths.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>

#define MAX_REPLY (64 * MIB) /* It may hold the policy. */

/* vfork() rather than posix_spawn(), which maps a stack and resets every signal: the launcher does.
 */
static int spawn_launcher(int channel, bool one_shot)
{
	char *const argv[] = { one_shot ? "cubby-launcher" : UNHURRIED_LAUNCHER, NULL },
		    *const no_variables[] = { NULL };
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

static int64_t patience(const struct sandbox *sandbox)
{
	return sandbox->patience_ms ? deadline_in(sandbox->patience_ms) : NO_DEADLINE;
}

/* A late reply must not be taken for the next one. */
static int lost_keeper(const struct sandbox *sandbox, struct error *err)
{
	if (errno == ETIMEDOUT)
		error_set(err, ERR_UNAVAILABLE, "the launcher does not answer; try again");
	else
		error_set(err, ERR_UNAVAILABLE,
			  "the launcher has gone (%m), and the sandbox with it; try again");
	(void)shutdown(sandbox->keeper, SHUT_RDWR);
	return -1;
}

static Reply *await_reply(const struct sandbox *sandbox, struct frame_fds *ret_fds,
			  struct error *err)
{
	Reply *reply = frame_receive(sandbox->keeper, &reply__descriptor, MAX_REPLY, ret_fds,
				     patience(sandbox));

	if (!reply) {
		(void)lost_keeper(sandbox, err);
	} else if (reply->failure) {
		(void)failure_to_error(reply->failure, err);
		if (!reply->needs_daemon)
			frame_message_free(&reply);
	}
	return reply;
}

static int await_greeting(struct sandbox *sandbox, struct frame_fds *ret_fds, struct error *err)
{
	auto_fds struct frame_fds fds = { 0 };

	sandbox->reply = await_reply(sandbox, ret_fds ? ret_fds : &fds, err);
	if (!sandbox->reply || sandbox->reply->failure)
		return -1;
	sandbox->info = sandbox->reply->sandbox;
	if (fds.count > 0)
		sandbox->init = take_fd(&fds.fd[0]);
	return 0;
}

/* Returns the keeper's end. */
static int make_channel(struct sandbox *sandbox, struct error *err)
{
	int ends[2];

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
		return fail(err, ERR_UNAVAILABLE, "cannot make a socket: %m");
	sandbox->keeper = ends[0];
	return ends[1];
}

int sandbox_launch(struct sandbox *sandbox, const char *tenant, Request *request,
		   const struct frame_fds *fds, struct frame_fds *ret_fds, struct error *err)
{
	int theirs = make_channel(sandbox, err), spawned;

	if (theirs < 0)
		return -1;
	spawned = spawn_launcher(theirs, request->operation_case == REQUEST__OPERATION_CREATE &&
						 !request->create->lasting);
	close_owned(&theirs);
	if (spawned < 0 && errno == EACCES)
		return fail(err, ERR_DENIED,
			    "only members of the group cubby may start sandboxes; ask the admin to "
			    "run `usermod -aG cubby USER`, then log in again");
	if (spawned < 0)
		return fail(err, ERR_UNAVAILABLE,
			    "cannot start the launcher: %m; run `cubby doctor`");
	request->tenant = (char *)tenant;
	/* A launcher that refuses at once may have gone already, leaving its reason to be read. */
	if (frame_send(sandbox->keeper, &request->base, fds, patience(sandbox)) < 0 &&
	    errno != EPIPE)
		return lost_keeper(sandbox, err);
	return await_greeting(sandbox, ret_fds, err);
}

int sandbox_adopt(struct sandbox *sandbox, const char *id, struct error *err)
{
	auto_close int door = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	const Handover handover = HANDOVER__INIT;
	auto_fds struct frame_fds theirs = { 1, { -1 } };

	(void)snprintf(address.sun_path, sizeof address.sun_path, KEEPERS_DIR "/%s", id);
	if (door < 0 || connect(door, (struct sockaddr *)&address, sizeof address) < 0)
		return fail(err,
			    errno == ENOENT || errno == ECONNREFUSED || errno == EACCES
				    ? ERR_NOT_FOUND
				    : ERR_UNAVAILABLE,
			    "cannot reach the sandbox's keeper: %m; try again");
	theirs.fd[0] = make_channel(sandbox, err);
	if (theirs.fd[0] < 0)
		return -1;
	if (frame_send(door, &handover.base, &theirs, patience(sandbox)) < 0)
		return lost_keeper(sandbox, err);
	frame_fds_done(&theirs);
	return await_greeting(sandbox, NULL, err);
}

int sandbox_create(struct sandbox *sandbox, const char *tenant, Create *create,
		   const struct frame_fds *loans, struct error *err)
{
	Request request = REQUEST__INIT;

	create->knows_tools = true;
	request.operation_case = REQUEST__OPERATION_CREATE;
	request.create = create;
	return sandbox_launch(sandbox, tenant, &request, loans, NULL, err);
}

int sandbox_reopen(struct sandbox *sandbox, const char *tenant, const char *id, struct error *err)
{
	Request request = REQUEST__INIT;

	request.operation_case = REQUEST__OPERATION_REOPEN;
	request.reopen = (char *)id;
	return sandbox_launch(sandbox, tenant, &request, NULL, NULL, err);
}

int sandbox_describe(struct sandbox *sandbox, const char *tenant, struct error *err)
{
	Request request = REQUEST__INIT;

	request.operation_case = REQUEST__OPERATION_DESCRIBE;
	request.describe = true;
	return sandbox_launch(sandbox, tenant, &request, NULL, NULL, err);
}

int sandbox_explain(struct sandbox *sandbox, const char *tenant, const char *template,
		    struct error *err)
{
	Request request = REQUEST__INIT;

	request.operation_case = REQUEST__OPERATION_EXPLAIN;
	request.explain = (char *)template;
	return sandbox_launch(sandbox, tenant, &request, NULL, NULL, err);
}

int sandbox_lend(struct sandbox *sandbox, const char *tenant, Loan **loans,
		 const struct frame_fds *folders, struct error *err)
{
	Request request = REQUEST__INIT;
	Grant grant = GRANT__INIT;

	grant.loans = loans;
	grant.n_loans = folders->count;
	request.operation_case = REQUEST__OPERATION_LEND;
	request.lend = &grant;
	if (sandbox_launch(sandbox, tenant, &request, folders, NULL, err) < 0)
		return -1;
	return sandbox->init >= 0 ? take_fd(&sandbox->init)
				  : fail(err, ERR_UNAVAILABLE, "too many files are open");
}

static int tell(const struct sandbox *sandbox, const Request *request, struct error *err)
{
	return frame_send(sandbox->keeper, &request->base, NULL, patience(sandbox)) < 0
		       ? lost_keeper(sandbox, err)
		       : 0;
}

Reply *sandbox_ask(const struct sandbox *sandbox, const Request *request, int *ret_fd,
		   struct error *err)
{
	auto_fds struct frame_fds fds = { 0 };
	Reply *reply = tell(sandbox, request, err) < 0 ? NULL : await_reply(sandbox, &fds, err);

	if (reply && ret_fd && fds.count > 0)
		*ret_fd = take_fd(&fds.fd[0]);
	return reply;
}

static int open_worker(const struct sandbox *sandbox, const Request *request, struct error *err)
{
	int worker = -1;
	auto_message Reply *reply = sandbox_ask(sandbox, request, &worker, err);

	if (!reply)
		return -1;
	return worker >= 0 ? worker : fail(err, ERR_UNAVAILABLE, "too many files are open");
}

int sandbox_open_files(const struct sandbox *sandbox, bool writing, struct error *err)
{
	Request request = REQUEST__INIT;
	OpenFiles open_files = OPEN_FILES__INIT;

	open_files.writing = writing;
	request.operation_case = REQUEST__OPERATION_OPEN_FILES;
	request.open_files = &open_files;
	return open_worker(sandbox, &request, err);
}

int sandbox_open_fetch(const struct sandbox *sandbox, struct error *err)
{
	Request request = REQUEST__INIT;

	request.operation_case = REQUEST__OPERATION_OPEN_FETCH;
	request.open_fetch = true;
	return open_worker(sandbox, &request, err);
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
	sandbox->farewell = sandbox_ask(sandbox, &request, NULL, err);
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
