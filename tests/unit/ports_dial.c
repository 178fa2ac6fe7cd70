/* What cubbyd takes from an init that is old or hostile. Nothing here is ever connected. */
#include "supervisor/daemon/jobs.h"
#include "supervisor/daemon/ports.h"

#include <netinet/in.h>
#include <pthread.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <sys/socket.h>

#include <cmocka.h>

struct mock_init {
	int channel;
	const struct frame_fds *sockets; /* NULL for one that does not know the request. */
};

static void *answer(void *context)
{
	const struct mock_init *init = context;
	auto_fds struct frame_fds link = { 0 };
	auto_message InitRequest *request = frame_receive(init->channel, &init_request__descriptor,
							  MAX_INIT_EVENT, &link, NO_DEADLINE);
	InitEvent event = INIT_EVENT__INIT;

	event.event_case = INIT_EVENT__EVENT_SOCKETS;
	if (request && init->sockets)
		(void)!frame_send(link.fd[0], &event.base, init->sockets, NO_DEADLINE);
	return NULL;
}

static void assert_refused(const struct frame_fds *sockets, enum error_code code, const char *words)
{
	auto_fds struct frame_fds channel = { 2 };
	struct instance instance = { .view = &(Sandbox){ .id = "box" } };
	struct mock_init init = { -1, sockets };
	pthread_t thread;
	struct error err;
	int cause;

	assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, channel.fd), 0);
	instance.sandbox.init = channel.fd[0];
	init.channel = channel.fd[1];
	assert_int_equal(pthread_create(&thread, NULL, answer, &init), 0);
	assert_int_equal(ports_dial(&instance, 0, 0, &cause, &err), -1); /* Port 0 is nobody's. */
	assert_int_equal(pthread_join(thread, NULL), 0);
	assert_int_equal(cause, 0);
	assert_int_equal(err.code, code);
	assert_non_null(strstr(err.message, words));
}

static void an_earlier_init_gives_advice(void **state)
{
	(void)state;
	assert_refused(NULL, ERR_UNAVAILABLE, "stop the sandbox");
}

static void a_socket_in_the_hosts_network_is_refused(void **state)
{
	auto_fds struct frame_fds sockets = { 1, { socket(AF_INET, SOCK_STREAM, 0) } };

	(void)state;
	assert_refused(&sockets, ERR_INTERNAL, "malformed");
	assert_refused(&(struct frame_fds){ 0 }, ERR_INTERNAL, "malformed");
}

static void only_tcp_of_the_right_family_passes(void **state)
{
	auto_close int tcp = socket(AF_INET, SOCK_STREAM, 0), udp = socket(AF_INET, SOCK_DGRAM, 0),
		       local = socket(AF_UNIX, SOCK_STREAM, 0);

	(void)state;
	assert_true(ports_socket_ok(tcp, AF_INET, -1));
	assert_false(ports_socket_ok(tcp, AF_INET6, -1));
	assert_false(ports_socket_ok(udp, AF_INET, -1));
	assert_false(ports_socket_ok(local, AF_INET, -1));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(an_earlier_init_gives_advice),
		cmocka_unit_test(a_socket_in_the_hosts_network_is_refused),
		cmocka_unit_test(only_tcp_of_the_right_family_passes),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
