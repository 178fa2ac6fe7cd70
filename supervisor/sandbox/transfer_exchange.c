#include "supervisor/sandbox/transfer_exchange.h"

#include "common/paths.h"
#include "policy/tool_rules.h"
#include "proto/frame.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>

#define MAX_REPLY (16 * KIB) /* A failure, with a ruling and its paths. */
#define MAX_NOTICES 64
#define FRAME_MS 10000 /* For the rest of a frame that has begun. */
#define STOP_MS 2000
#define PROGRESS_MS 90
#define PIPE_SIZE (1024 * 1024)

/* One cubby-files with a request under way. */
struct peer {
	int channel;
	/*
	 * Its end of the pipe stays open here until it has succeeded. So its failure is not also
	 * seen by the other one as a broken pipe, and the first failure that we hear of is the
	 * cause.
	 */
	int pipe;
	bool busy;
	unsigned notices;
	uint64_t size, left_out;
};

/* The first of the peers is the one that sends the files, and so knows how far it is. */
struct session {
	struct exchange *exchange;
	struct peer peers[2];
	int64_t next_progress;
	pid_t helper;
	int helper_channel;
};

int transfer_path_failed(struct error *err, const char *verb, const char *path)
{
	enum error_code code = ERR_INVALID_PATH;

	if (errno == ENOENT)
		code = ERR_FILE_NOT_FOUND;
	else if (errno == EACCES || errno == EPERM || errno == EROFS)
		code = ERR_DENIED;
	else if (errno == ENOSPC || errno == EDQUOT)
		code = ERR_DISK_FULL;
	return fail(err, code, "cannot %s '%s': %m", verb, path);
}

static int lost(struct error *err)
{
	if (errno != ECONNRESET && errno != EPIPE)
		return fail(err, ERR_INTERNAL, "cubby-files gave no proper reply: %m");
	return fail(err, ERR_UNAVAILABLE,
		    "cubby-files died during the transfer; it may have run out of memory");
}

/* If the peer has gone, it may have said why first. Reading its replies finds out. */
static int send_to(int channel, const ProtobufCMessage *message, int fd, int second_fd,
		   struct error *err)
{
	struct frame_fds fds = { second_fd < 0 ? 1 : 2, { fd, second_fd } };

	if (frame_send(channel, message, &fds, deadline_in(FRAME_MS)) < 0 && errno != EPIPE &&
	    errno != ECONNRESET)
		return fail(err, ERR_INTERNAL, "cannot reach cubby-files: %m");
	return 0;
}

/* The channel of a download that is under way, or -1. */
static int fetcher(const struct session *session)
{
	const struct download *download = session->exchange->transfer->download;

	return download ? download->channel : -1;
}

static void show_progress(struct session *session, uint64_t done, uint64_t total)
{
	const struct transfer *transfer = session->exchange->transfer;

	if (!transfer->progress || deadline_left_ms(session->next_progress) > 0)
		return;
	session->next_progress = deadline_in(PROGRESS_MS);
	transfer->progress(total > 0 && done > total ? total : done, total);
}

static void cite_rule(const FilesRuling *told, AuditRecord *record)
{
	if (told && record && told->rule <= MAX_TOOL_RULES && told->tool < TOOL_COUNT)
		tool_rules_cite((struct ruling){ RULING_DENY, told->tool, told->rule }, record);
}

static int hear(struct session *session, struct peer *peer, struct error *err)
{
	const struct transfer *transfer = session->exchange->transfer;
	auto_message FilesReply *reply = frame_receive(peer->channel, &files_reply__descriptor,
						       MAX_REPLY, NULL, deadline_in(FRAME_MS));

	if (!reply)
		return lost(err);
	switch (reply->kind_case) {
	case FILES_REPLY__KIND_PROGRESS:
		if (peer == session->peers && fetcher(session) < 0)
			show_progress(session, reply->progress->done, reply->progress->total);
		return 0;
	case FILES_REPLY__KIND_NOTICE:
		if (++peer->notices > MAX_NOTICES)
			break;
		if (transfer->notice)
			transfer->notice(reply->notice);
		return 0;
	case FILES_REPLY__KIND_DONE:
		peer->busy = false;
		peer->size = reply->done->size;
		peer->left_out = reply->done->left_out;
		close_owned(&peer->pipe);
		return 0;
	case FILES_REPLY__KIND_FAILURE:
		cite_rule(reply->ruling, transfer->record);
		return failure_to_error(reply->failure, err);
	default:
		break;
	}
	errno = EBADMSG;
	return lost(err);
}

static int hear_fetcher(struct session *session, struct error *err)
{
	struct download *download = session->exchange->transfer->download;

	if (download_hear(download, err) < 0)
		return -1;
	show_progress(session, download->done, download->total);
	return 0;
}

static int interrupt(const struct transfer *transfer, struct error *err)
{
	return transfer->interrupted ? transfer->interrupted(transfer->context, err)
				     : fail(err, ERR_UNAVAILABLE, "the transfer was interrupted");
}

static int await_peers(struct session *session, struct error *err)
{
	struct exchange *exchange = session->exchange;
	struct peer *peers = session->peers;

	while (peers[0].busy || peers[1].busy || fetcher(session) >= 0) {
		int left_ms = deadline_left_ms(exchange->deadline);
		struct pollfd waiting[] = {
			{ .fd = peers[0].busy ? peers[0].channel : -1, .events = POLLIN },
			{ .fd = peers[1].busy ? peers[1].channel : -1, .events = POLLIN },
			{ .fd = exchange->transfer->cancel, .events = POLLIN },
			{ .fd = fetcher(session), .events = POLLIN },
		};

		if (left_ms == 0)
			return fail(err, ERR_UNAVAILABLE, "the transfer ran past its time limit");
		if (poll(waiting, ARRAY_LEN(waiting), left_ms) < 0 && errno != EINTR)
			return fail(err, ERR_INTERNAL, "cannot wait for cubby-files: %m");
		if (waiting[2].revents && interrupt(exchange->transfer, err) < 0)
			return -1;
		if (waiting[3].revents && hear_fetcher(session, err) < 0)
			return -1;
		for (size_t i = 0; i < ARRAY_LEN(session->peers); i++)
			if (waiting[i].revents && hear(session, &peers[i], err) < 0)
				return -1;
	}
	exchange->transfer->size = peers[0].size;
	exchange->skipped = peers[1].left_out;
	return 0;
}

static void apply_excludes(FilesRequest *request, const struct transfer *transfer)
{
	request->excludes = transfer->excludes;
	request->n_excludes = transfer->n_excludes;
}

static int start_archive(struct session *session, int fd, struct error *err)
{
	const struct exchange *exchange = session->exchange;

	session->peers[0] = (struct peer){ exchange->transfer->worker, .pipe = -1, .busy = true };
	apply_excludes(exchange->request, exchange->transfer);
	return send_to(exchange->transfer->worker, &exchange->request->base, fd, -1, err);
}

int transfer_with_archive(struct exchange *exchange, int fd, struct error *err)
{
	struct session session = { exchange };

	return start_archive(&session, fd, err) < 0 ? -1 : await_peers(&session, err);
}

int transfer_with_url(struct exchange *exchange, const char *url, struct error *err)
{
	struct session session = { exchange };
	int body = download_start(exchange->transfer->download, url, err);
	int result = body < 0 ? -1 : start_archive(&session, body, err);

	close_owned(&body);
	if (result == 0 && await_peers(&session, err) == 0)
		return 0;
	/* It must hear of this before the pipe ends: what has come may be an archive by itself. */
	(void)shutdown(exchange->transfer->worker, SHUT_RDWR);
	return -1;
}

/* In a session of its own, so that Ctrl-C reaches only the CLI. Returns an errno value. */
static int spawn_helper(const char *role, int channel, pid_t *ret_pid)
{
	char *argv[] = { "cubby-files", (char *)role, NULL }, *no_variables[] = { NULL };
	posix_spawn_file_actions_t actions;
	posix_spawnattr_t attributes;
	sigset_t none;
	int result;

	(void)sigemptyset(&none);
	(void)posix_spawnattr_init(&attributes);
	(void)posix_spawnattr_setsigmask(&attributes, &none);
	(void)posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK);
	(void)posix_spawn_file_actions_init(&actions);
	result = posix_spawn_file_actions_adddup2(&actions, channel, CHANNEL_FD);
	for (int fd = 0; result == 0 && fd < CHANNEL_FD; fd++)
		result = posix_spawn_file_actions_addopen(&actions, fd, "/dev/null", O_RDWR, 0);
	if (result == 0)
		result =
			posix_spawn(ret_pid, FILES_PATH, &actions, &attributes, argv, no_variables);
	(void)posix_spawn_file_actions_destroy(&actions);
	(void)posix_spawnattr_destroy(&attributes);
	return result;
}

static int start_helper(struct session *session, const char *role, int folder, struct error *err)
{
	FilesSetup setup = FILES_SETUP__INIT;
	int ends[2], result;

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
		return fail(err, ERR_INTERNAL, "cannot make a socket pair: %m");
	session->helper_channel = ends[0];
	result = spawn_helper(role, ends[1], &session->helper);
	close_owned(&ends[1]);
	if (result != 0)
		return fail(err, ERR_INTERNAL, "cannot start %s: %s", FILES_PATH, strerror(result));
	setup.max_import = setup.max_export = UINT64_MAX; /* The worker holds the policy's. */
	return send_to(session->helper_channel, &setup.base, folder, -1, err);
}

/* The helper gets a moment to remove a half-written file. Its exit closes the channel. */
static void session_done(struct session *session)
{
	struct pollfd gone = { .fd = session->helper_channel };

	if (session->helper > 0) {
		if (poll(&gone, 1, 0) == 0 && kill(session->helper, SIGUSR1) == 0 &&
		    poll(&gone, 1, STOP_MS) <= 0)
			(void)kill(session->helper, SIGKILL);
		while (waitpid(session->helper, NULL, 0) < 0 && errno == EINTR)
			continue;
	}
	close_owned(&session->helper_channel);
	close_owned(&session->peers[0].pipe);
	close_owned(&session->peers[1].pipe);
}

int transfer_make_pipe(int ends[2], struct error *err)
{
	if (pipe2(ends, O_CLOEXEC) < 0)
		return fail(err, ERR_INTERNAL, "cannot make a pipe: %m");
	(void)fcntl(ends[0], F_SETPIPE_SZ, PIPE_SIZE); /* A small one is only slower. */
	return 0;
}

static int start_worker(struct session *session, struct peer *worker, struct error *err)
{
	const struct exchange *exchange = session->exchange;
	int ends[2];

	if (transfer_make_pipe(ends, err) < 0)
		return -1;
	session->peers[0].pipe = ends[1];
	session->peers[1].pipe = ends[0];
	worker->channel = exchange->transfer->worker;
	worker->busy = true;
	return send_to(worker->channel, &exchange->request->base, worker->pipe, -1, err);
}

int transfer_with_folder(struct exchange *exchange, int folder, struct error *err)
{
	__attribute__((cleanup(session_done))) struct session session = {
		exchange,
		{ { .pipe = -1 }, { .pipe = -1 } },
		.helper_channel = -1,
	};
	const struct transfer *transfer = exchange->transfer;
	bool importing = exchange->folder_request->operation_case == FILES_REQUEST__OPERATION_PACK;
	struct peer *helper = &session.peers[!importing];

	apply_excludes(importing ? exchange->folder_request : exchange->request, transfer);
	if ((transfer->worker >= 0 && start_worker(&session, &session.peers[importing], err) < 0) ||
	    start_helper(&session, importing ? "source" : "destination", folder, err) < 0)
		return -1;
	helper->channel = session.helper_channel;
	helper->busy = true;
	if (send_to(helper->channel, &exchange->folder_request->base,
		    transfer->worker >= 0 ? helper->pipe : transfer->stream, exchange->skipped_fd,
		    err) < 0)
		return -1;
	return await_peers(&session, err);
}
