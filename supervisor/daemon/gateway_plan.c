/* From cubbyd's options to a listening socket and a gateway's setup. */
#include "supervisor/daemon/gateway.h"

#include "common/fs.h"
#include "supervisor/daemon/message.h"
#include "supervisor/daemon/notify.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdio.h>

#define MAX_PEM MIB
#define HANDOVER_MS 1000 /* The last daemon's gateway may not have gone yet. */
#define MAX_PORTS_DOMAIN (NAME_SIZE - 1 - 64)

static int read_pem(const char *path, char **ret, struct error *err)
{
	auto_close int file = open(path, O_RDONLY | O_CLOEXEC);
	ssize_t size = -1;

	*ret = calloc(1, MAX_PEM + 1);
	if (file >= 0 && *ret)
		size = fs_read_full(file, *ret, MAX_PEM);
	if (size < 0)
		return fail(err, ERR_INVALID_ARGUMENT, "cannot read %s: %m", path);
	if (size == MAX_PEM || !strstr(*ret, "-----BEGIN "))
		return fail(err, ERR_INVALID_ARGUMENT, "%s is not a PEM file of under 1 MiB", path);
	return 0;
}

static GatewayName *new_name(char *host, bool secure)
{
	GatewayName name = GATEWAY_NAME__INIT;

	name.host = host;
	name.secure = secure;
	return message_copy(&name.base);
}

static int choose_names(const struct gateway_options *options, GatewaySetup *setup,
			struct error *err)
{
	static GatewayName *names[GATEWAY_MAX_NAMES];
	struct authority name;
	bool secure;

	for (setup->names = names; setup->n_names < options->n_origins; setup->n_names++) {
		if (!authority_parse_origin(options->origins[setup->n_names], &name, &secure))
			return fail(err, ERR_INVALID_ARGUMENT,
				    "write --origin as in https://cubby.example.com, with no path");
		if (!(names[setup->n_names] = new_name(name.host, secure)))
			return no_memory(err);
	}
	if (!options->ports_domain)
		return 0;
	if (!authority_parse(options->ports_domain, &name) || name.is_address || name.port >= 0 ||
	    strlen(name.host) > MAX_PORTS_DOMAIN)
		return fail(err, ERR_INVALID_ARGUMENT,
			    "write --ports-domain as a name alone, as in ports.example.net");
	setup->ports_domain =
		new_name(name.host, setup->n_names > 0 ? names[0]->secure : options->key != NULL);
	return setup->ports_domain ? 0 : no_memory(err);
}

/* Accepted sockets inherit these. A client that has vanished, or never reads, is then dropped. */
static int set_options(int listener)
{
	static const struct {
		int level, name, value;
	} rows[] = {
		{ SOL_SOCKET, SO_REUSEADDR, 1 },	  { SOL_SOCKET, SO_KEEPALIVE, 1 },
		{ IPPROTO_TCP, TCP_KEEPIDLE, 30 },	  { IPPROTO_TCP, TCP_KEEPINTVL, 10 },
		{ IPPROTO_TCP, TCP_USER_TIMEOUT, 60000 },
	};

	for (size_t i = 0; i < ARRAY_LEN(rows); i++)
		if (setsockopt(listener, rows[i].level, rows[i].name, &rows[i].value, sizeof(int)) <
		    0)
			return -1;
	return 0;
}

static int bind_new(const struct sockaddr *address, socklen_t size)
{
	const int64_t deadline = deadline_in(HANDOVER_MS);
	auto_close int listener =
		socket(address->sa_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

	if (listener < 0 || set_options(listener) < 0)
		return -1;
	while (bind(listener, address, size) < 0)
		if (errno != EADDRINUSE || deadline_left_ms(deadline) == 0 || usleep(5000) < 0)
			return -1;
	return take_fd(&listener);
}

/* Returns the socket, and fills in a port that was 0. */
static int listen_at(struct authority *where)
{
	const in_port_t port = htons((uint16_t)where->port);
	const bool four = address_is_ipv4(&where->address);
	union {
		struct sockaddr any;
		struct sockaddr_in four;
		struct sockaddr_in6 six;
	} address = { .six = { AF_INET6, port } };
	auto_close int listener = -1;

	if (four) {
		address.four.sin_family = AF_INET;
		memcpy(&address.four.sin_addr, where->address.bytes + IPV4_PREFIX / 8, 4);
	} else {
		memcpy(&address.six.sin6_addr, where->address.bytes, sizeof where->address.bytes);
	}
	if ((listener = notify_take_listener(&address.any, sizeof address)) < 0)
		listener = bind_new(&address.any, sizeof address);
	if (listener < 0 || listen(listener, SOMAXCONN) < 0 ||
	    getsockname(listener, &address.any, &(socklen_t){ sizeof address }) < 0)
		return -1;
	where->port = ntohs(address.four.sin_port);
	notify_keep_listener(listener);
	return take_fd(&listener);
}

static void format_url(const struct authority *where, bool secure, char ret[GATEWAY_URL_TEXT])
{
	char text[AUTHORITY_TEXT];

	(void)snprintf(ret, GATEWAY_URL_TEXT, "%s://%s", secure ? "https" : "http",
		       authority_format(where, text));
}

static void describe(const struct gateway_options *options, struct authority where,
		     struct gateway_plan *ret)
{
	bool secure = options->key;

	(void)authority_format(&where, ret->address);
	format_url(&where, secure, ret->url);
	/* Not by the name localhost, whose other address anybody could be listening on. */
	if (streq(where.host, "0.0.0.0") || (!where.is_address && !secure))
		(void)stpcpy(where.host, "127.0.0.1");
	if (streq(where.host, "::"))
		(void)stpcpy(where.host, "::1");
	if (options->n_origins > 0)
		(void)!authority_parse_origin(options->origins[0], &where, &secure);
	format_url(&where, secure, ret->origin);
}

int gateway_plan(const struct gateway_options *options, struct gateway_plan *ret, struct error *err)
{
	struct authority where;

	gateway_setup__init(&ret->setup);
	if (!authority_parse(options->address, &where) || where.port < 0 ||
	    (!where.is_address && !authority_is_loopback(&where)))
		return fail(err, ERR_INVALID_ARGUMENT,
			    "write --http as ADDRESS:PORT, as in 127.0.0.1:7080 or [::]:443");
	if (!where.is_address)
		where.address = address_from_ipv4((uint8_t[]){ 127, 0, 0, 1 });
	if (!options->certificate != !options->key || (options->key && options->plain))
		return fail(
			err, ERR_INVALID_ARGUMENT,
			"give both --tls-cert and --tls-key, or else neither; and with them, no "
			"--plain-http");
	if (!options->key && !options->plain && !authority_is_loopback(&where))
		return fail(err, ERR_INVALID_ARGUMENT,
			    "tokens would cross the network unencrypted; give --tls-cert and "
			    "--tls-key, or --plain-http if that is what you want");
	if (choose_names(options, &ret->setup, err) < 0 ||
	    (options->key && (read_pem(options->certificate, &ret->setup.certificate, err) < 0 ||
			      read_pem(options->key, &ret->setup.key, err) < 0)))
		return -1;
	ret->listener = listen_at(&where);
	if (ret->listener < 0)
		return fail(err, errno == EADDRINUSE ? ERR_IN_USE : ERR_UNAVAILABLE,
			    "cannot listen on %s: %m", options->address);
	describe(options, where, ret);
	return 0;
}
