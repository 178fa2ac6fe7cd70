/*
 * Both ends of the network benchmarks.
 *
 *   traffic serve
 *   traffic down|up MILLISECONDS [RESOLVER]    prints Gbit/s
 *   traffic connect COUNT [RESOLVER]           prints connections a second
 *
 * A connection opens with one byte. With a resolver, the client first looks the server's name up,
 * and each connection opens with an HTTP request for that name instead.
 */
#include <arpa/inet.h>
#include <err.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define SERVER "198.51.100.10"
#define QUERY "ID\1\0\0\1\0\0\0\0\0\0\5bench\4test\0\0\1\0\1"
#define ANSWER "\xc0\x0c\0\1\0\1\0\0\1\0\0\4\xc6\x33\x64\x0a"
#define REQUEST "GET / HTTP/1.1\r\nHost: bench.test\r\n\r\n"
#define PATIENCE_SECONDS 4

enum port { DNS = 53, DOWN = 5001, UP, CONNECT };

struct service {
	enum port port;
	int fd;
};

static char buffer[256 << 10]; /* Shared by the threads, since nobody looks at its contents. */

static long must(long result, const char *what)
{
	if (result < 0)
		err(1, "%s", what);
	return result;
}

static double now(void)
{
	struct timespec time;

	must(clock_gettime(CLOCK_MONOTONIC, &time), "read the clock");
	return time.tv_sec + time.tv_nsec / 1e9;
}

static int open_socket(const char *host, enum port port, typeof(connect) *attach)
{
	const struct sockaddr_in address = { AF_INET, htons(port), { inet_addr(host) } };
	const int fd = must(socket(AF_INET, port == DNS ? SOCK_DGRAM : SOCK_STREAM, 0), "socket");

	must(attach(fd, (const struct sockaddr *)&address, sizeof address), host);
	return fd;
}

/* Gives the server's address for the one question, and no records for any other. */
static void answer_query(int fd)
{
	const size_t size = sizeof QUERY - 1;
	char message[sizeof QUERY + sizeof ANSWER];
	struct sockaddr_in client;
	socklen_t length = sizeof client;

	if (recvfrom(fd, message, size, 0, (struct sockaddr *)&client, &length) != (ssize_t)size)
		return;

	const int found = memcmp(message + size - 4, &QUERY[size - 4], 4) == 0;
	const char counts[] = { '\x81', '\x80', 0, 1, 0, found, 0, 0, 0, 0 };

	memcpy(message + 2, counts, sizeof counts);
	memcpy(message + size, ANSWER, sizeof ANSWER);
	must(sendto(fd, message, size + found * (sizeof ANSWER - 1), 0, (struct sockaddr *)&client,
		    length),
	     "answer");
}

static void answer_connection(const struct service *service)
{
	const int fd = must(accept(service->fd, NULL, NULL), "accept");

	if (read(fd, buffer, sizeof REQUEST) > 0 && send(fd, "!", 1, MSG_NOSIGNAL) == 1) {
		while (service->port == DOWN && send(fd, buffer, sizeof buffer, MSG_NOSIGNAL) > 0)
			continue;
		while (service->port == UP && read(fd, buffer, sizeof buffer) > 0)
			continue;
	}
	(void)close(fd);
}

static _Noreturn void *run_service(void *argument)
{
	const struct service *service = argument;

	for (;;) {
		if (service->port == DNS)
			answer_query(service->fd);
		else
			answer_connection(service);
	}
}

/* Prints a line when it is ready, and runs until its input ends. */
static int serve(void)
{
	static struct service services[] = { { DNS }, { DOWN }, { UP }, { CONNECT }, { 0 } };
	pthread_t thread;

	for (struct service *service = services; service->port; service++) {
		service->fd = open_socket("0.0.0.0", service->port, bind);
		if (service->port != DNS)
			must(listen(service->fd, SOMAXCONN), "listen");
		if (pthread_create(&thread, NULL, run_service, service) != 0)
			errx(1, "cannot start a thread");
	}
	must(write(STDOUT_FILENO, "\n", 1), "write");
	return getchar() != EOF;
}

static void look_up(const char *resolver)
{
	const int fd = open_socket(resolver, DNS, connect);

	must(write(fd, QUERY, sizeof QUERY - 1), "ask");
	if (must(read(fd, buffer, sizeof buffer), "look up") < (long)sizeof QUERY)
		errx(1, "the server's name has no address");
	(void)close(fd);
}

static int greet(enum port port, const char *greeting)
{
	const int fd = open_socket(SERVER, port, connect);

	must(write(fd, greeting, strlen(greeting)), "greet");
	if (must(read(fd, buffer, 1), "await the server") == 0)
		errx(1, "the server hung up");
	return fd;
}

static double connections_a_second(long count, const char *greeting)
{
	const double began = now();

	for (long i = 0; i < count; i++)
		(void)close(greet(CONNECT, greeting));
	return count / (now() - began);
}

static double gigabits_a_second(enum port port, long milliseconds, const char *greeting)
{
	const int fd = greet(port, greeting);
	const double began = now();
	uint64_t bytes = 0;

	while (now() - began < milliseconds / 1e3) {
		const ssize_t size = port == UP ? write(fd, buffer, sizeof buffer)
						: read(fd, buffer, sizeof buffer);

		if (must(size, "transfer") == 0)
			errx(1, "the server hung up");
		bytes += size;
	}
	if (port == UP) { /* What is still on its way does not count until it has arrived. */
		must(shutdown(fd, SHUT_WR), "shut down");
		must(read(fd, buffer, 1), "await the end");
	}
	return bytes * 8 / 1e9 / (now() - began);
}

int main(int argc, char **argv)
{
	if (argc == 2 && strcmp(argv[1], "serve") == 0)
		return serve();
	if (argc != 3 && argc != 4)
		errx(2, "usage: traffic serve | down|up|connect AMOUNT [RESOLVER]");

	const long amount = strtol(argv[2], NULL, 10);
	const char *greeting = argc == 4 ? REQUEST : "?";
	const enum port port = strcmp(argv[1], "up") == 0 ? UP : DOWN;

	(void)alarm(PATIENCE_SECONDS);
	if (argc == 4)
		look_up(argv[3]);
	return printf("%f\n", strcmp(argv[1], "connect") == 0
				      ? connections_a_second(amount, greeting)
				      : gigabits_a_second(port, amount, greeting)) < 0;
}
