#include "supervisor/daemon/client.h"

#include "supervisor/daemon/instance.h"
#include "supervisor/daemon/log.h"

#include <stdatomic.h>
#include <sys/param.h>
#include <sys/socket.h>

#define MAX_FRAME (4 * MIB)
#define MAX_UNPACKED (16 * MIB) /* Tiny fields take far more room in memory than in a frame. */

/* For each user, and for each tenant's tokens, so that none can starve the others. */
#define MAX_CONNECTIONS 1024
#define MAX_CHARGED (256 * MIB)

#define MAX_ADOPTED 4096
#define NO_USER ((uid_t)-1)

struct account {
	uid_t uid;
	char tenant[NAME_MAX_LENGTH + 1];
	unsigned connections; /* For a tenant, those with a call under way. */
	_Atomic size_t charged;
	SLIST_ENTRY(account) link;
};

static SLIST_HEAD(, account) accounts;

static struct account *account_of(uid_t uid, const char *tenant)
{
	struct account *account;

	SLIST_FOREACH(account, &accounts, link)
		if (account->uid == uid && streq(account->tenant, tenant))
			return account;
	account = calloc(1, sizeof *account);
	if (account) {
		account->uid = uid;
		(void)strncat(account->tenant, tenant, NAME_MAX_LENGTH);
		SLIST_INSERT_HEAD(&accounts, account, link);
	}
	return account;
}

struct account *client_tenant_account(const char *tenant)
{
	return account_of(NO_USER, tenant);
}

/* Counted first, since other threads may be charging the same account. */
static bool afford(struct account *account, size_t cost)
{
	if (atomic_fetch_add(&account->charged, cost) + cost <= MAX_CHARGED)
		return true;
	account->charged -= cost;
	return false;
}

static int too_much(struct error *err)
{
	return fail(err, ERR_LIMIT_REACHED,
		    "this call, or all of yours together, take too much memory; send less at once");
}

int client_bill(struct client *client, struct received *received, struct account *tenant,
		struct error *err)
{
	if (tenant->connections == MAX_CONNECTIONS)
		return fail(err, ERR_LIMIT_REACHED,
			    "a tenant's tokens may have %d calls under way; let some end",
			    MAX_CONNECTIONS);
	if (!afford(tenant, received->charged))
		return too_much(err);
	received->account->charged -= received->charged;
	received->account = client->tenant = tenant;
	tenant->connections++;
	return 0;
}

static void *charge(void *context, size_t size)
{
	struct received *received = context;
	size_t cost = size + 2 * sizeof(size_t); /* With malloc()'s own. */

	if (received->charged + cost > MAX_UNPACKED || !afford(received->account, cost)) {
		errno = ENOMEM;
		return NULL;
	}
	received->charged += cost;
	return malloc(size);
}

static void release(void *context, void *memory)
{
	(void)context;
	free(memory);
}

void client_received_done(struct received *received)
{
	frame_message_free(&received->call);
	if (received->account)
		received->account->charged -= received->charged;
	while (received->fds.count > 0)
		fiber_close(&received->fds.fd[--received->fds.count]);
	*received = (struct received){ 0 };
}

static int client_went(struct client *client, struct error *err)
{
	client->gone = true;
	return fail(err, ERR_UNAVAILABLE, "the client has gone");
}

/* Whatever waits on the socket then finds its end. One that is not reading gets no reason. */
void client_cut_off(struct client *client)
{
	client->cut_off = client->gone = true;
	(void)shutdown(client->fd, client->sending ? SHUT_RDWR : SHUT_RD);
}

struct reading {
	int socket, cause;
	struct received *received;
};

static void read_frame(void *context)
{
	struct reading *reading = context;
	struct received *received = reading->received;
	ProtobufCAllocator meter = { charge, release, received };

	received->call =
		frame_receive_metered(reading->socket, &call__descriptor, MAX_FRAME, &received->fds,
				      deadline_in(CLIENT_PATIENCE_MS), &meter);
	reading->cause = errno;
}

/* Whether the next frame is short, has all come, and brings no descriptor. */
static bool is_plain(int socket)
{
	static uint8_t seen[32 * KIB];
	struct msghdr packet = { .msg_iov = &(struct iovec){ seen, sizeof seen }, .msg_iovlen = 1 };
	ssize_t n = recvmsg(socket, &packet, MSG_PEEK | MSG_DONTWAIT);

	return n == 0 || (n >= FRAME_HEADER && !(packet.msg_flags & MSG_CTRUNC) &&
			  frame_length(seen) <= (size_t)n - FRAME_HEADER);
}

/* Reading a frame closes the descriptors that have no place in it, and that may block. */
int client_receive(struct client *client, struct received *ret, struct error *err)
{
	struct reading reading = { client->fd, 0, ret };

	ret->account = client->tenant ? client->tenant : client->account;
	if (is_plain(client->fd))
		read_frame(&reading);
	else
		fiber_offload(read_frame, &reading);
	errno = reading.cause;
	if (ret->call)
		return 0;
	client->gone = true;
	if (errno == EMSGSIZE)
		return fail(err, ERR_INVALID_ARGUMENT,
			    "a frame is at most 4 MiB, after a 32-bit big-endian length; send long "
			    "data in chunks");
	if (errno == EBADMSG)
		return fail(err, ERR_INVALID_ARGUMENT, "this frame is not a Call of api.proto");
	if (errno == ENOMEM)
		return too_much(err);
	if (errno == ETIMEDOUT)
		return fail(err, ERR_UNAVAILABLE, "the rest of a frame did not come within 30 s");
	return client_went(client, err);
}

/* To a client that is marked as gone, only what fits at once: the reason why. */
int client_send(struct client *client, const Answer *answer, const struct frame_fds *fds,
		struct error *err)
{
	auto_message ProtobufCMessage *mended = NULL;
	int result;

	if (!message_is_text(&answer->base) &&
	    (!(mended = message_copy(&answer->base)) || message_mend(mended) < 0))
		return client_went(client, err);
	client->sending = true;
	result = frame_send(client->fd, mended ? mended : &answer->base, fds,
			    deadline_in(client->gone ? 0 : CLIENT_PATIENCE_MS));
	client->sending = false;
	if (result == 0)
		return 0;
	(void)shutdown(client->fd, SHUT_RDWR); /* Half a frame may have gone. */
	return client_went(client, err);
}

int call_send(struct call *call, Answer *answer, const struct frame_fds *fds, struct error *err)
{
	if (call->client->cut_off)
		return client_went(call->client, err);
	answer->more = true;
	return client_send(call->client, answer, fds, err);
}

const Chunk *call_receive(struct call *call, struct received *ret, struct error *err)
{
	if (client_receive(call->client, ret, err) < 0)
		return NULL;
	if (call->client->cut_off) {
		(void)client_went(call->client, err);
		return NULL;
	}
	if (ret->call->operation_case == CALL__OPERATION_CHUNK)
		return ret->call->chunk;
	call->client->gone = true;
	error_set(err, ERR_INVALID_ARGUMENT,
		  "a connection carries one call at a time; open another for this one");
	return NULL;
}

int call_await_end(struct call *call, int64_t deadline, struct error *err)
{
	while (deadline_left_ms(deadline) > 0) {
		auto_received struct received received = { 0 };
		const Chunk *chunk;

		if (!fiber_wait(NULL, &(struct pollfd){ call->client->fd, POLLIN }, 1, deadline))
			continue;
		chunk = call_receive(call, &received, err);
		if (!chunk || chunk->end)
			return chunk ? 0 : -1;
	}
	return fail(err, ERR_UNAVAILABLE, "the client did not finish in time; try again");
}

int call_check_client(struct call *call, struct error *err)
{
	return poll(&(struct pollfd){ call->client->fd, POLLRDHUP }, 1, 0) > 0
		       ? client_went(call->client, err)
		       : 0;
}

int call_wait(struct call *call, struct waiters *waiters, struct pollfd event, int64_t deadline,
	      struct error *err)
{
	struct pollfd events[] = { event, { call ? call->client->fd : -1, POLLIN | POLLRDHUP } };

	if (call && poll(&events[1], 1, 0) > 0) {
		if (events[1].revents != POLLIN)
			return client_went(call->client, err);
		/* Behind unread frames, its going can only be seen by looking now and then. */
		events[1].fd = -1;
		deadline = MIN(deadline, deadline_in(250));
	}
	(void)fiber_wait(waiters, events, ARRAY_LEN(events), deadline);
	return events[0].revents != 0;
}

void *call_own(struct call *call, void *message)
{
	size_t i = 0;

	while (call->owned[i])
		if (++i == ARRAY_LEN(call->owned))
			abort();
	return call->owned[i] = message;
}

static void refuse(struct client *client, struct error *err)
{
	Failure failure = failure_from_error(err);
	Answer answer = ANSWER__INIT;
	struct error ignored;

	answer.failure = &failure;
	client->gone = true;
	(void)client_send(client, &answer, NULL, &ignored);
}

static void close_client(struct client *client)
{
	char byte;

	/* Unread frames may hold descriptors, which then close with this one. */
	(void)shutdown(client->fd, SHUT_RDWR);
	if (recv(client->fd, &byte, 1, MSG_PEEK | MSG_DONTWAIT) != 0)
		fiber_close(&client->fd);
	close_owned(&client->fd);
	if (client->account)
		client->account->connections--;
	survey_drop(&client->survey);
	free(client->caller.groups);
	free(client);
}

static void converse(struct client *client)
{
	struct error err;

	/* The first frame is usually there already. After that, others get a turn each time. */
	for (bool ready = poll(&(struct pollfd){ client->fd, POLLIN }, 1, 0) > 0; !client->gone;
	     ready = false) {
		auto_received struct received received = { 0 };

		if (!ready &&
		    !fiber_wait(NULL, &(struct pollfd){ client->fd, POLLIN }, 1, NO_DEADLINE))
			continue;
		if (client_receive(client, &received, &err) < 0)
			refuse(client, &err);
		else if (received.call->operation_case != CALL__OPERATION_CHUNK)
			dispatch_call(client, &received);
		if (client->tenant)
			client->tenant->connections--;
		client->tenant = NULL;
	}
}

int client_identify(struct client *client, struct error *err)
{
	struct caller *caller = &client->caller;
	socklen_t size = 0;
	struct ucred peer;

	(void)getsockopt(client->fd, SOL_SOCKET, SO_PEERGROUPS, NULL, &size);
	caller->groups = malloc(size + 1);
	if (!caller->groups ||
	    getsockopt(client->fd, SOL_SOCKET, SO_PEERGROUPS, caller->groups, &size) < 0 ||
	    getsockopt(client->fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){ sizeof peer }) < 0)
		return fail(err, ERR_UNAUTHENTICATED, "cannot tell who is calling: %m");
	*caller =
		(struct caller){ peer.uid, peer.gid, caller->groups, (int)(size / sizeof(gid_t)) };
	client->account = account_of(peer.uid, "");
	if (!client->account)
		return no_memory(err);
	if (++client->account->connections > MAX_CONNECTIONS)
		return fail(err, ERR_LIMIT_REACHED,
			    "a user may have %d connections to the daemon; close some",
			    MAX_CONNECTIONS);
	return 0;
}

/* Its uid is only for the audit trail. */
static int count_adopted(struct client *client, struct error *err)
{
	static struct account adopted;

	client->caller.uid = getuid();
	client->account = &adopted;
	if (++adopted.connections > MAX_ADOPTED)
		return fail(err, ERR_LIMIT_REACHED, "the daemon has too many calls; try again");
	return 0;
}

static void attend(void *context)
{
	struct client *client = context;
	struct error err;

	if ((client->adopted ? count_adopted(client, &err) : client_identify(client, &err)) < 0) {
		if (err.code == ERR_LIMIT_REACHED)
			log_event(LOG_WARNING, "limit_reached", NULL,
				  "a connection by uid %u was refused: %s", client->caller.uid,
				  err.message);
		refuse(client, &err);
	}
	converse(client);
	if (client->made_transient)
		registry_abandon(client);
	close_client(client);
}

static void start_client(int fd, bool adopted)
{
	struct client *client = malloc(sizeof *client);

	if (client)
		*client = (struct client){ .fd = fd, .adopted = adopted };
	if (!client || fiber_start(attend, client) < 0) {
		free(client);
		(void)close(fd);
	}
}

void client_adopt(int fd)
{
	start_client(fd, true);
}

void client_serve(int listener)
{
	for (;;) {
		int fd;

		(void)fiber_wait(NULL, &(struct pollfd){ listener, POLLIN }, 1, NO_DEADLINE);
		fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
		if (fd < 0) {
			fiber_sleep(errno == EAGAIN ? 0 : 50); /* Out of descriptors, for now. */
			continue;
		}
		start_client(fd, false);
	}
}
