#include "supervisor/gateway/connections.h"

#include "supervisor/gateway/exchange.h"

#include <pthread.h>
#include <sys/mman.h>
#include <sys/socket.h>

#define STACK_SIZE (512 * KIB) /* Only what is touched takes memory. */
#define GUARD_SIZE (64 * KIB)

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, connection) all;
static unsigned n_uncut;

/* Its own thread then finds it closed. The library closes it only after connections_remove(). */
static void cut(struct connection *connection)
{
	(void)shutdown(connection->socket, SHUT_RDWR);
	connection->cut = true;
	n_uncut--;
}

static void make_room(struct connection *newest)
{
	struct connection *slowest = newest, *other;

	LIST_FOREACH(other, &all, link)
		if (!other->cut && other->deadline != NO_DEADLINE && other->since <= slowest->since)
			slowest = other;
	cut(slowest);
}

static void connection_free(struct connection *connection)
{
	if (connection->stack != MAP_FAILED)
		(void)munmap(connection->stack, GUARD_SIZE + STACK_SIZE);
	free(connection);
}

void connections_await(struct connection *connection, int64_t patience_ms)
{
	connection->since = deadline_in(0);
	connection->deadline = connection->since + patience_ms;
}

struct connection *connections_add(int socket)
{
	struct connection *connection = calloc(1, sizeof *connection);

	if (!connection)
		return NULL;
	connection->socket = socket;
	connections_await(connection, EXCHANGE_PATIENCE_MS);
	connection->stack = mmap(NULL, GUARD_SIZE + STACK_SIZE, PROT_READ | PROT_WRITE,
				 MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0);
	if (connection->stack == MAP_FAILED ||
	    mprotect(connection->stack, GUARD_SIZE, PROT_NONE) < 0) {
		connection_free(connection);
		return NULL;
	}
	(void)pthread_mutex_lock(&lock);
	LIST_INSERT_HEAD(&all, connection, link);
	if (++n_uncut > MAX_CONNECTIONS)
		make_room(connection);
	(void)pthread_mutex_unlock(&lock);
	return connection;
}

void connections_remove(struct connection *connection)
{
	(void)pthread_mutex_lock(&lock);
	LIST_REMOVE(connection, link);
	n_uncut -= !connection->cut;
	(void)pthread_mutex_unlock(&lock);
	connection_free(connection);
}

void connections_prepare(struct connection *connection, void (*run)(void))
{
	(void)getcontext(&connection->handler);
	connection->handler.uc_stack =
		(stack_t){ .ss_sp = connection->stack + GUARD_SIZE, .ss_size = STACK_SIZE };
	connection->handler.uc_link = &connection->library;
	makecontext(&connection->handler, run, 0);
}

void connections_cut_overdue(void)
{
	const int64_t now = deadline_in(0);
	struct connection *connection;

	(void)pthread_mutex_lock(&lock);
	LIST_FOREACH(connection, &all, link)
		if (!connection->cut && connection->deadline <= now)
			cut(connection);
	(void)pthread_mutex_unlock(&lock);
}
