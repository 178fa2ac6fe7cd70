/* The caller's side of an import by URL. The test plays both cubby-fetch and the files worker. */
#include "proto/remote.pb-c.h"
#include "supervisor/sandbox/transfer_exchange.h"
#include "tests/unit/verdict_support.h"

#include <sys/socket.h>

static bool has_ended(int fd)
{
	return poll(&(struct pollfd){ fd }, 1, 0) == 1;
}

/* If the pipe ended first, the worker could keep the part that had come. */
static void expect_cancelled_first(const FetchReply *last_reply, enum error_code code)
{
	auto_download struct download download = DOWNLOAD_NONE;
	auto_message FilesRequest *received = NULL;
	auto_fds struct frame_fds body = { 0 };
	FilesRequest request = FILES_REQUEST__INIT;
	struct transfer transfer = { .cancel = -1, .download = &download };
	struct exchange exchange = { &transfer, deadline_in(60000), &request };
	int fetcher[2], worker[2];
	struct error err;

	assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, fetcher), 0);
	assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, worker), 0);
	download.channel = fetcher[0];
	transfer.worker = worker[0];
	assert_int_equal(frame_send(fetcher[1], &last_reply->base, NULL, NO_DEADLINE), 0);
	assert_int_equal(transfer_with_url(&exchange, "http://a.test/", &err), -1);
	assert_int_equal(err.code, code);
	close_owned(&fetcher[1]);
	received = frame_receive(worker[1], &files_request__descriptor, KIB, &body, NO_DEADLINE);
	assert_true(received && body.count == 1);
	assert_true(has_ended(worker[1]));
	assert_false(has_ended(body.fd[0]));
	download_done(&download);
	assert_true(has_ended(body.fd[0]));
	close_owned(&worker[0]);
	close_owned(&worker[1]);
}

static void a_failure_cancels_the_worker_before_the_pipe_ends(void **state)
{
	FetchReply reply = FETCH_REPLY__INIT;
	Failure failure = FAILURE__INIT;

	(void)state;
	failure.code = "unavailable";
	reply.failure = &failure;
	expect_cancelled_first(&reply, ERR_UNAVAILABLE);
}

static void a_reply_with_no_proper_hash_is_no_success(void **state)
{
	FetchReply reply = FETCH_REPLY__INIT;

	(void)state;
	reply.sha256 = "abc";
	expect_cancelled_first(&reply, ERR_INTERNAL);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_failure_cancels_the_worker_before_the_pipe_ends),
		cmocka_unit_test(a_reply_with_no_proper_hash_is_no_success),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
