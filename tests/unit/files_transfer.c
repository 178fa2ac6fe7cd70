/* The caller's side of a transfer, against a worker that the test plays. */
#include "proto/frame.h"
#include "supervisor/sandbox/destination_draft.h"
#include "supervisor/sandbox/transfer_exchange.h"
#include "tests/unit/files_support.h"

#include <seccomp.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

static int worker;
static struct transfer transfer;
static struct error err;
static unsigned notices, reports;

static void count_notice(const char *text)
{
	(void)text;
	notices++;
}

static void count_report(uint64_t done, uint64_t total)
{
	assert_true(done <= total);
	reports++;
}

static int connect_worker(void **state)
{
	int ends[2];

	(void)state;
	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
		return -1;
	worker = ends[0];
	transfer =
		(struct transfer){ ends[1], -1, .progress = count_report, .notice = count_notice };
	notices = reports = 0;
	return 0;
}

static int disconnect_worker(void **state)
{
	(void)state;
	close_owned(&worker);
	close_owned(&transfer.worker);
	close_owned(&transfer.cancel);
	return 0;
}

static void reply(FilesReply__KindCase kind, void *content, int times)
{
	FilesReply message = FILES_REPLY__INIT;

	message.kind_case = kind;
	message.notice = content; /* All kinds share one pointer. */
	while (times-- > 0)
		assert_int_equal(frame_send(worker, &message.base, NULL, deadline_in(1000)), 0);
}

static void assert_fails(int64_t limit_ms, const char *words)
{
	FilesRequest request = FILES_REQUEST__INIT;
	struct exchange exchange = { &transfer, deadline_in(limit_ms), &request };
	auto_close int archive = memory_file("", 0);

	assert_int_equal(transfer_with_archive(&exchange, archive, &err), -1);
	if (!strstr(err.message, words))
		fail_msg("%s", err.message);
}

static void a_silent_worker_runs_out_of_time(void **state)
{
	(void)state;
	assert_fails(20, "time limit");
}

static void a_transfer_can_be_cancelled(void **state)
{
	(void)state;
	transfer.cancel = eventfd(1, EFD_CLOEXEC);
	assert_fails(60000, "interrupted");
}

static void a_dead_worker_is_reported(void **state)
{
	(void)state;
	close_owned(&worker);
	assert_fails(60000, "died");
}

static void a_worker_that_could_not_start_says_why(void **state)
{
	struct error cause = { ERR_INTERNAL, "no locale" };
	Failure failure = failure_from_error(&cause);

	(void)state;
	reply(FILES_REPLY__KIND_FAILURE, &failure, 1);
	close_owned(&worker);
	assert_fails(60000, "no locale");
}

static void an_oversized_reply_is_refused(void **state)
{
	(void)state;
	assert_int_equal(fs_write_all(worker, "\x7f\xff\xff\xff", 4), 0);
	assert_fails(60000, "no proper reply");
}

static void floods_of_progress_and_notices_are_bounded(void **state)
{
	FilesProgress progress = FILES_PROGRESS__INIT;

	(void)state;
	progress.done = 9;
	progress.total = 5;
	reply(FILES_REPLY__KIND_PROGRESS, &progress, 100);
	reply(FILES_REPLY__KIND_NOTICE, "again", 100);
	assert_fails(60000, "no proper reply");
	assert_in_range(reports, 1, 50);
	assert_in_range(notices, JOB_MAX_NOTICES + 1, 99);
}

static void publish(const char *text, bool replace, int expected, size_t files_meanwhile)
{
	auto_draft struct draft draft = DRAFT_INIT;

	assert_int_equal(draft_open(&draft, "result"), 0);
	assert_int_equal(fs_write_all(draft.fd, text, strlen(text)), 0);
	assert_int_equal(count_in("."), files_meanwhile);
	assert_int_equal(draft_publish(&draft, "result", replace), expected);
}

static void publish_three(size_t temporary_names)
{
	publish("first", false, 0, temporary_names);
	publish("second", false, -1, temporary_names + 1);
	assert_holds("result", "first");
	publish("third", true, 0, temporary_names + 1);
	assert_holds("result", "third");
	assert_int_equal(count_in("."), 1);
}

static void a_draft_has_no_name_until_it_is_whole(void **state)
{
	(void)state;
	publish_three(0);
}

/* The filter stays, so this test comes last. It answers as NFS does. */
static void a_draft_works_without_unnamed_files(void **state)
{
	scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);

	(void)state;
	assert_int_equal(seccomp_rule_add(filter, SCMP_ACT_ERRNO(EOPNOTSUPP), SCMP_SYS(openat), 1,
					  SCMP_A2(SCMP_CMP_MASKED_EQ, O_TMPFILE, O_TMPFILE)),
			 0);
	assert_int_equal(seccomp_rule_add(filter, SCMP_ACT_ERRNO(EINVAL), SCMP_SYS(renameat2), 1,
					  SCMP_A4(SCMP_CMP_NE, 0)),
			 0);
	assert_int_equal(seccomp_load(filter), 0);
	seccomp_release(filter);
	publish_three(1);
}

#define worker_test(test) cmocka_unit_test_setup_teardown(test, connect_worker, disconnect_worker)

int main(void)
{
	const struct CMUnitTest tests[] = {
		worker_test(a_silent_worker_runs_out_of_time),
		worker_test(a_transfer_can_be_cancelled),
		worker_test(a_dead_worker_is_reported),
		worker_test(a_worker_that_could_not_start_says_why),
		worker_test(an_oversized_reply_is_refused),
		worker_test(floods_of_progress_and_notices_are_bounded),
		scratch_test(a_draft_has_no_name_until_it_is_whole),
		scratch_test(a_draft_works_without_unnamed_files),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
