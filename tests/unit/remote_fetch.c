/* What is too slow or too deep for the end-to-end tests, against a server of its own on loopback.
 */
#include "supervisor/remote/fetch.h"

#include "common/clock.h"
#include "common/fs.h"
#include "supervisor/egress/endpoint.h"
#include "supervisor/remote/host_files.h"
#include "supervisor/remote/reach.h"
#include "tests/unit/verdict_support.h"

#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#define URL_SIZE 64

static struct address loopback;

static int open_reach(void **state)
{
	static Uplink uplink = UPLINK__INIT;
	static Range range = RANGE__INIT, *ranges = &range;
	struct error err;

	(void)state;
	loopback = address_of("127.0.0.1");
	range.address = (ProtobufCBinaryData){ sizeof loopback.bytes, loopback.bytes };
	range.prefix = 128;
	uplink.fetch_cidrs = &ranges;
	uplink.n_fetch_cidrs = 1;
	return reach_open(&uplink, &err);
}

/* Until someone accepts, it is a server that never answers. */
static int listen_here(char ret_url[URL_SIZE])
{
	int listener = socket(AF_INET, SOCK_STREAM, 0);
	union endpoint here;
	socklen_t size = endpoint_make(&here, &loopback, 0);

	assert_true(bind(listener, &here.any, size) == 0 && listen(listener, 8) == 0 &&
		    getsockname(listener, &here.any, &size) == 0);
	(void)snprintf(ret_url, URL_SIZE, "http://localhost:%u/", endpoint_port(&here));
	return listener;
}

static bool was_dialled(int listener)
{
	return poll(&(struct pollfd){ listener, POLLIN }, 1, 0) == 1;
}

/* More than a pipe holds, and then nothing until the client leaves. */
static void *serve_a_part(void *listener)
{
	static char response[256 * KIB] = "HTTP/1.1 200 OK\r\nContent-Length: 999999\r\n\r\n";
	auto_close int client = accept(*(int *)listener, NULL, NULL);
	char request[KIB];

	if (read(client, request, sizeof request) > 0 &&
	    write(client, response, sizeof response) > 0)
		while (read(client, request, sizeof request) > 0)
			continue;
	return NULL;
}

static void expect_failure(const char *url, long stall_s, int64_t total_ms, bool caller_left,
			   const char *words)
{
	int channel[2], ends[2];
	struct fetch fetch;
	struct error err;

	assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, channel), 0);
	assert_int_equal(pipe(ends), 0);
	fetch = (struct fetch){ channel[0], ends[1], GIB, stall_s, deadline_in(total_ms) };
	if (caller_left)
		close_owned(&channel[1]);
	(void)alarm(60);
	assert_int_equal(fetch_url(&fetch, url, &err), -1);
	(void)alarm(0);
	assert_int_equal(err.code, ERR_UNAVAILABLE);
	assert_non_null(strstr(err.message, words));
	for (int i = 0; i < 2; i++) {
		close_owned(&channel[i]);
		close_owned(&ends[i]);
	}
}

static void each_limit_ends_the_wait_for_a_silent_server(void **state)
{
	char url[URL_SIZE];
	auto_close int listener = listen_here(url);

	(void)state;
	expect_failure(url, 1, 3600000, false, "server took too long");
	expect_failure(url, 3600, 200, false, "server took too long");
	expect_failure(url, 3600, 3600000, true, "cancelled");
}

static void a_reader_that_takes_nothing_does_not_hold_it_for_ever(void **state)
{
	char url[URL_SIZE];
	auto_close int listener = listen_here(url);
	pthread_t server;

	(void)state;
	assert_int_equal(pthread_create(&server, NULL, serve_a_part, &listener), 0);
	expect_failure(url, 3600, 500, false, "took too long");
	(void)shutdown(listener, SHUT_RDWR);
	assert_int_equal(pthread_join(server, NULL), 0);
}

static void a_handle_connects_only_to_what_was_vetted(void **state)
{
	char vetted_url[URL_SIZE], other_url[URL_SIZE];
	auto_close int vetted = listen_here(vetted_url), other = listen_here(other_url);
	auto_reach struct reach *reach = NULL;
	CURL *handle = curl_easy_init();
	struct error err;

	(void)state;
	assert_int_equal(reach_vet(vetted_url, &reach, &err), 0);
	assert_int_equal(setenv("http_proxy", other_url, 1), 0);
	assert_int_equal(curl_easy_setopt(handle, CURLOPT_URL, other_url), CURLE_OK);
	assert_int_equal(curl_easy_setopt(handle, CURLOPT_TIMEOUT_MS, 500L), CURLE_OK);
	assert_int_equal(reach_perform(reach, handle), CURLE_OPERATION_TIMEDOUT);
	assert_true(was_dialled(vetted));
	assert_int_equal(curl_easy_setopt(handle, CURLOPT_CONNECT_TO, NULL), CURLE_OK);
	assert_int_equal(curl_easy_perform(handle), CURLE_COULDNT_CONNECT);
	assert_false(was_dialled(other));
	curl_easy_cleanup(handle);
}

static bool forks(void)
{
	long child = syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0);

	if (child == 0)
		(void)syscall(SYS_exit_group, 0);
	return child > 0;
}

/* A bit for each thing that it must not be able to do. */
static int try_everything(void)
{
	struct stat status;
	const bool abilities[] = {
		open("/", O_RDONLY) >= 0 || stat("/", &status) == 0,
		execl("", "", NULL) < 0 && errno != ENOSYS,
		mmap(NULL, 1, PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) != MAP_FAILED,
		socket(AF_UNIX, SOCK_STREAM, 0) >= 0,
		kill(getpid(), 0) == 0,
		forks(),
	};
	int bits = 0;

	for (size_t i = 0; i < ARRAY_LEN(abilities); i++)
		bits |= abilities[i] << i;
	return bits;
}

static int abilities_with(bool confined, bool as_nobody)
{
	pid_t child = fork();
	struct error err;
	int status;

	if (child == 0) {
		bool ready = (!as_nobody || getuid() != 0 || setuid(65534) == 0) &&
			     (!confined || reach_confine(NULL, 0, &err) == 0);

		(void)syscall(SYS_exit_group, ready ? try_everything() : 255);
	}
	assert_int_equal(waitpid(child, &status, 0), child);
	assert_true(WIFEXITED(status));
	return WEXITSTATUS(status);
}

static void confinement_needs_no_capability(void **state)
{
	(void)state;
	assert_int_equal(abilities_with(false, true), 077);
	assert_int_equal(abilities_with(true, true), 0);
	assert_int_equal(abilities_with(true, false), 0);
}

/* Where nobody else sees it. */
static bool empty_etc(void)
{
	const uid_t user = geteuid();
	const gid_t group = getegid();
	auto_close int self = open("/proc/self", O_PATH);

	return unshare(CLONE_NEWUSER | CLONE_NEWNS) == 0 &&
	       fs_write_text(self, "setgroups", "deny") == 0 &&
	       fs_write_text(self, "uid_map", "0 %u 1", user) == 0 &&
	       fs_write_text(self, "gid_map", "0 %u 1", group) == 0 &&
	       mount("tmpfs", "/etc", "tmpfs", 0, NULL) == 0;
}

static bool follows_a_new_file(void)
{
	struct error err;
	char text[4];
	int file;

	if (!empty_etc() || reach_follow_host(&err) < 0 || host_files_get(HOST_FILE_RESOLVERS) >= 0)
		return false;
	file = open("/etc/resolv.conf", O_WRONLY | O_CREAT, 0644);
	return write(file, "new", 3) == 3 && reach_confine(NULL, 0, &err) == 0 &&
	       pread(host_files_get(HOST_FILE_RESOLVERS), text, sizeof text, 0) == 3;
}

static void a_confined_process_sees_a_replaced_resolv_conf(void **state)
{
	pid_t child = fork();
	int status;

	(void)state;
	if (child == 0)
		(void)syscall(SYS_exit_group, !follows_a_new_file());
	assert_int_equal(waitpid(child, &status, 0), child);
	assert_int_equal(status, 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(confinement_needs_no_capability),
		cmocka_unit_test(a_confined_process_sees_a_replaced_resolv_conf),
		cmocka_unit_test(each_limit_ends_the_wait_for_a_silent_server),
		cmocka_unit_test(a_reader_that_takes_nothing_does_not_hold_it_for_ever),
		cmocka_unit_test(a_handle_connects_only_to_what_was_vetted),
	};

	return cmocka_run_group_tests(tests, open_reach, NULL);
}
