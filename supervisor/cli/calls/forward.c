/* `cubby forward`. Each connection has a thread, and a call of its own to cubbyd. */
#include "supervisor/bridge.h"
#include "supervisor/cli/calls/forward_peer.h"
#include "supervisor/cli/calls/remote.h"
#include "supervisor/cli/values.h"
#include "supervisor/gateway/backend.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/resource.h>

#define MAX_THREADS 512 /* More than a sandbox takes. Further connections wait to be accepted. */
#define STACK_SIZE (256 * KIB)
#define LOOK_MS 1000
#define FULL_MS 20
#define KEEPALIVE_S 60

/* Static, because threads may outlast the command's function. */
static Call connect_call;
static ConnectCall wanted = CONNECT_CALL__INIT;
static _Atomic unsigned n_threads;

static int parse_ports(const char *text, uint16_t *ret_local, struct error *err)
{
	const char *colon = strchr(text, ':');
	auto_free char *first = strndup(text, strcspn(text, ":"));
	uint64_t local = 0, port;

	if (!first || !value_port.parse(colon ? colon + 1 : text, &port) ||
	    (!streq(first, "0") && !value_port.parse(first, &local)))
		return misuse(err, "%s: write PORT or LOCAL:PORT, each %s", text,
			      value_port.advice);
	wanted.port = (uint32_t)port;
	*ret_local = (uint16_t)local;
	return 0;
}

static void set_option(int socket, int level, int name, int value)
{
	(void)setsockopt(socket, level, name, &value, sizeof value);
}

static int listen_on(uint16_t port, struct error *err)
{
	struct sockaddr_in address = { AF_INET, htons(port), { htonl(INADDR_LOOPBACK) } };
	auto_close int listener = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

	set_option(listener, SOL_SOCKET, SO_REUSEADDR, 1);
	/* Connections inherit these. After a half-close, only a probe shows that a client has gone.
	 */
	set_option(listener, IPPROTO_TCP, TCP_NODELAY, 1);
	set_option(listener, SOL_SOCKET, SO_KEEPALIVE, 1);
	set_option(listener, IPPROTO_TCP, TCP_KEEPIDLE, KEEPALIVE_S);
	if (listener < 0 || bind(listener, &address, sizeof address) < 0 ||
	    listen(listener, SOMAXCONN) < 0 ||
	    getsockname(listener, &address, &(socklen_t){ sizeof address }) < 0)
		return fail(err,
			    errno == EADDRINUSE ? ERR_IN_USE
			    : errno == EACCES	? ERR_DENIED
						: ERR_UNAVAILABLE,
			    "cannot listen on 127.0.0.1:%u: %m; write 0:%u to take a free port",
			    port, wanted.port);
	printf("127.0.0.1:%u\n", ntohs(address.sin_port));
	return cli_flush(err) < 0 ? -1 : take_fd(&listener);
}

/* Begins the call, and reads on to its descriptor or its end. A cubbyd that has gone is waited for.
 */
static int ask_any_daemon(struct dialogue *remote, const Call *call, struct error *err)
{
	const struct backend caller = { call->token, "", "", { -1 } };
	Call own = *call;
	int result = backend_start(&caller, remote, &own, NULL, err);

	while (result < 0 || dialogue_await_descriptor(remote, err) < 0)
		if (!remote->gone || (result = dialogue_restart(remote, call, err)) < 0)
			return -1;
	return 0;
}

static int relay(int client)
{
	auto_backend struct dialogue remote = REMOTE_INIT;
	auto_close int server = -1;
	struct error err;

	if (forward_check_peer(client, &err) < 0 ||
	    ask_any_daemon(&remote, &connect_call, &err) < 0 ||
	    (server = bridge_take_socket(&remote, &err)) < 0) {
		cli_complain(&err);
		return -1;
	}
	if (bridge_run((struct bridge_end){ client }, (struct bridge_end){ server }, true) < 0)
		return -1;
	bridge_finish(&remote);
	return 0;
}

static void *attend(void *context)
{
	auto_close int client = (int)(intptr_t)context;

	/* A reset, so that the client does not take a failure for the end of the data. */
	if (relay(client) < 0)
		(void)setsockopt(client, SOL_SOCKET, SO_LINGER, &(struct linger){ true, 0 },
				 sizeof(struct linger));
	n_threads--;
	return NULL;
}

/* Returns false if there is no room for now. */
static bool accept_one(int listener, const pthread_attr_t *attributes)
{
	int client = n_threads < MAX_THREADS ? accept4(listener, NULL, NULL, SOCK_CLOEXEC) : -1;
	pthread_t thread;

	if (client < 0)
		return false;
	n_threads++;
	/* NOLINTNEXTLINE(performance-no-int-to-ptr) */
	if (pthread_create(&thread, attributes, attend, (void *)(intptr_t)client) == 0)
		return true;
	n_threads--;
	(void)close(client);
	return false;
}

/* Looking does not keep the sandbox from idling. From here on, calls name it by its id. */
static int check_sandbox(Call *inspect, struct error *err)
{
	auto_backend struct dialogue remote = BACKEND_DIALOGUE;
	const bool first = !connect_call.sandbox;
	static char id[NAME_MAX_LENGTH + 1];
	const Sandbox *sandbox;

	if ((first ? dialogue_ask : ask_any_daemon)(&remote, inspect, err) < 0)
		return -1;
	if (!(sandbox = remote.answer->sandbox))
		return dialogue_malformed(err);
	if (sandbox->state == SANDBOX__STATE__EXPIRED || sandbox->state == SANDBOX__STATE__LOST)
		return fail(err, ERR_INVALID_STATE, "sandbox %s %s; create another", sandbox->id,
			    sandbox->state == SANDBOX__STATE__LOST ? "is lost" : "has expired");
	if (first) {
		(void)snprintf(id, sizeof id, "%s", sandbox->id);
		inspect->sandbox = id;
	}
	return 0;
}

static int serve(int listener, Call *inspect, struct error *err)
{
	pthread_attr_t attributes;

	(void)pthread_attr_init(&attributes);
	(void)pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
	(void)pthread_attr_setstacksize(&attributes, STACK_SIZE);
	do {
		for (int64_t look = deadline_in(LOOK_MS); deadline_left_ms(look) > 0;)
			if (poll(&(struct pollfd){ listener, POLLIN }, 1, deadline_left_ms(look)) >
				    0 &&
			    !accept_one(listener, &attributes))
				(void)poll(NULL, 0, FULL_MS);
	} while (check_sandbox(inspect, err) == 0);
	(void)pthread_attr_destroy(&attributes);
	return -1;
}

/* A connection takes up to seven descriptors. */
static void allow_more_files(void)
{
	struct rlimit limit;

	if (getrlimit(RLIMIT_NOFILE, &limit) == 0)
		(void)setrlimit(RLIMIT_NOFILE, &(struct rlimit){ limit.rlim_max, limit.rlim_max });
}

int cli_forward(const struct arguments *arguments, struct error *err)
{
	Call inspect = remote_call(arguments, CALL__OPERATION_INSPECT);
	auto_close int listener = -1;
	uint16_t local;

	if (parse_ports(arguments->operands.list[1], &local, err) < 0)
		return CLI_MISUSE;
	if (check_sandbox(&inspect, err) < 0 || (listener = listen_on(local, err)) < 0)
		return -1;
	connect_call = inspect;
	connect_call.operation_case = CALL__OPERATION_CONNECT;
	connect_call.connect = &wanted;
	connect_call.descriptors = true;
	(void)signal(SIGPIPE, SIG_IGN);
	allow_more_files();
	return serve(listener, &inspect, err);
}
