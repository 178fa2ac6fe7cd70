#include "supervisor/remote/locate.h"

#include "common/clock.h"
#include "supervisor/remote/host_files.h"

#include <arpa/nameser.h>
#include <poll.h>

#define LOOKUP_MS 15000

static struct resolvers resolvers;
static bool uses_host;

struct query {
	int type, status;
	bool done;
	size_t count;
	struct address addresses[RESOLVER_MAX_ADDRESSES];
};

int locate_open(const Uplink *uplink, struct error *err)
{
	uses_host = uplink->n_resolvers == 0;
	if (uses_host)
		host_files_open();
	return resolvers_open(&resolvers, uplink, NULL, err);
}

static void add(struct located *located, struct address address)
{
	if (located->count < ARRAY_LEN(located->addresses))
		located->addresses[located->count++] = address;
}

void locate_in_line(char *line, const char *name, struct located *located)
{
	static const char blanks[] = " \t\r\n";
	struct address address;
	char *rest, *word;

	line[strcspn(line, "#")] = '\0';
	word = strtok_r(line, blanks, &rest);
	if (!word || !address_parse(word, strlen(word), &address))
		return;
	while ((word = strtok_r(NULL, blanks, &rest)) && strcasecmp(word, name) != 0)
		continue;
	if (word)
		add(located, address);
}

/* A line that is longer than the buffer ends the search. */
static void search_hosts(int file, const char *name, struct located *located)
{
	static char text[64 * KIB];
	ssize_t size;

	for (off_t at = 0; (size = pread(file, text, sizeof text - 1, at)) > 0;) {
		bool last = (size_t)size < sizeof text - 1;
		char *end = last ? text + size : memrchr(text, '\n', (size_t)size), *rest = text;

		if (!end)
			return;
		*end = '\0';
		at += end - text + 1;
		while (rest)
			locate_in_line(strsep(&rest, "\n"), name, located);
	}
}

static void answered(void *context, int status, int timeouts, unsigned char *reply, int size)
{
	struct query *query = context;

	(void)timeouts;
	query->done = true;
	query->status = status;
	if (status == ARES_SUCCESS)
		query->count = resolver_addresses(reply, size, query->type, query->addresses,
						  &(uint32_t){ 0 });
}

static void take_turn(void)
{
	ares_socket_t sockets[ARES_GETSOCK_MAXNUM];
	struct pollfd events[ARES_GETSOCK_MAXNUM];
	unsigned bits = (unsigned)ares_getsock(resolvers.channel, sockets, ARES_GETSOCK_MAXNUM);
	struct timeval most = { 1 }, left;
	size_t count = 0;

	for (unsigned i = 0; i < ARES_GETSOCK_MAXNUM; i++) {
		short wanted = (short)((bits >> i & 1 ? POLLIN : 0) |
				       (bits >> (i + ARES_GETSOCK_MAXNUM) & 1 ? POLLOUT : 0));

		if (wanted)
			events[count++] = (struct pollfd){ sockets[i], wanted };
	}
	left = *ares_timeout(resolvers.channel, &most, &left);
	if (poll(events, count, (int)(microseconds(left) / 1000 + 1)) <= 0)
		ares_process_fd(resolvers.channel, ARES_SOCKET_BAD, ARES_SOCKET_BAD);
	for (struct pollfd *event = events; event < events + count; event++)
		if (event->revents)
			ares_process_fd(resolvers.channel,
					event->revents & ~POLLOUT ? event->fd : ARES_SOCKET_BAD,
					event->revents & POLLOUT ? event->fd : ARES_SOCKET_BAD);
}

static bool is_final(int status)
{
	return status == ARES_SUCCESS || status == ARES_ENODATA || status == ARES_ENOTFOUND;
}

/* One answer will do if the other fails: an address that was not heard of is not dialled. */
static int ask_resolvers(const char *name, struct located *located, struct error *err)
{
	struct query queries[] = { { ns_t_a }, { ns_t_aaaa } };
	int64_t deadline = deadline_in(LOOKUP_MS);

	for (size_t i = 0; i < ARRAY_LEN(queries); i++)
		ares_query(resolvers.channel, name, ns_c_in, queries[i].type, answered,
			   &queries[i]);
	while (!(queries[0].done && queries[1].done) && deadline_left_ms(deadline) > 0)
		take_turn();
	ares_cancel(resolvers.channel);
	for (size_t i = 0; i < ARRAY_LEN(queries); i++)
		for (size_t j = 0; j < queries[i].count; j++)
			add(located, queries[i].addresses[j]);
	if (located->count > 0)
		return 0;
	if (is_final(queries[0].status) && is_final(queries[1].status))
		return fail(err, ERR_NOT_FOUND,
			    "the server's name has no address; check its spelling");
	return fail(err, ERR_UNAVAILABLE,
		    "the resolvers gave no answer for the server's name; try again");
}

int locate_host(const struct host *host, struct located *ret, struct error *err)
{
	ret->count = 0;
	if (!host->name[0]) {
		add(ret, host->address);
	} else if (streq(host->name, "localhost")) {
		add(ret, address_from_ipv4((uint8_t[]){ 127, 0, 0, 1 }));
	} else if (uses_host) {
		search_hosts(host_files_get(HOST_FILE_HOSTS), host->name, ret);
		resolvers_follow(&resolvers, host_files_get(HOST_FILE_RESOLVERS));
	}
	return ret->count > 0 ? 0 : ask_resolvers(host->name, ret, err);
}
