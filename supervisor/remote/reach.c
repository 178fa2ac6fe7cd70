#include "supervisor/remote/reach.h"

#include "config.h"
#include "supervisor/egress/endpoint.h"
#include "supervisor/egress/routes.h"
#include "supervisor/remote/host_files.h"
#include "supervisor/remote/locate.h"
#include "supervisor/remote/origin.h"
#include "supervisor/remote/trust.h"

#include <pthread.h>
#include <signal.h>
#include <stdio.h>

#define MAX_DIALLED 16
#define MAX_TUNNELS 4

struct reach {
	/* Whom a socket may be opened to: the server, or else the proxy. */
	struct address dialled[MAX_DIALLED];
	size_t n_dialled;
	uint16_t port;
	struct curl_slist *pins; /* Those, as the answer for its name. */

	/* Where libcurl connects, whatever its URL says. A proxy takes one address at a time. */
	struct curl_slist *targets[MAX_TUNNELS];
	size_t n_targets;
	char proxy[HOST_TEXT]; /* Empty for none. */
	struct curl_slist *proxy_headers;
};

static const Uplink *uplink;
static int routes = -1;
static pthread_mutex_t vetting = PTHREAD_MUTEX_INITIALIZER;

int reach_open(const Uplink *given, struct error *err)
{
	static const Uplink direct = UPLINK__INIT;

	uplink = given ? given : &direct;
	routes = routes_open();
	if (routes < 0 || clearenv() != 0 || signal(SIGPIPE, SIG_IGN) == SIG_ERR)
		return fail(err, ERR_INTERNAL, "cannot prepare to reach servers: %m");
	if (curl_global_init(CURL_GLOBAL_DEFAULT) != CURLE_OK)
		return fail(err, ERR_INTERNAL, "cannot start libcurl");
	trust_open();
	return locate_open(uplink, err);
}

int reach_follow_host(struct error *err)
{
	if (uplink->n_resolvers == 0 && host_files_follow() < 0)
		return fail(err, ERR_INTERNAL, "cannot follow the host's resolvers: %m");
	return 0;
}

void reach_free(struct reach **owner)
{
	struct reach *reach = *owner;

	if (!reach)
		return;
	for (size_t i = 0; i < reach->n_targets; i++)
		curl_slist_free_all(reach->targets[i]);
	curl_slist_free_all(reach->pins);
	curl_slist_free_all(reach->proxy_headers);
	free(reach);
	*owner = NULL;
}

/* Vetting */

static int make_list(struct curl_slist **ret, const char *start, const char *rest,
		     struct error *err)
{
	auto_free char *line = NULL;

	if (asprintf(&line, "%s%s", start, rest) < 0)
		line = NULL;
	*ret = line ? curl_slist_append(NULL, line) : NULL;
	return *ret ? 0 : fail(err, ERR_INTERNAL, "out of memory");
}

static int add_target(struct reach *reach, const struct host *host, struct error *err)
{
	char text[HOST_TEXT];

	return make_list(&reach->targets[reach->n_targets++], "::", host_format(host, text), err);
}

static int pin(struct reach *reach, const struct host *host, const struct located *located,
	       struct error *err)
{
	char list[MAX_DIALLED * (ADDRESS_TEXT + 3)] = "", *end = list, text[HOST_TEXT];

	reach->port = host->port;
	for (size_t i = 0; i < located->count && i < MAX_DIALLED; i++) {
		reach->dialled[reach->n_dialled++] = located->addresses[i];
		*end++ = i ? ',' : ':';
		end = stpcpy(end,
			     host_format(&(struct host){ .address = located->addresses[i] }, text));
	}
	return host->name[0] ? make_list(&reach->pins, host_format(host, text), list, err) : 0;
}

/* The proxy is given addresses and not the name, which it could resolve to something else. */
static int go_by_proxy(struct reach *reach, uint16_t port, struct located *located,
		       struct error *err)
{
	const Proxy *proxy = uplink->proxy;
	struct host host = { .port = (uint16_t)proxy->port };

	for (size_t i = 0; i < located->count && i < MAX_TUNNELS; i++)
		if (add_target(reach, &(struct host){ "", located->addresses[i], port }, err) < 0)
			return -1;
	if (!address_parse(proxy->host, strlen(proxy->host), &host.address))
		(void)snprintf(host.name, sizeof host.name, "%s", proxy->host);
	(void)host_format(&host, reach->proxy);
	if (locate_host(&host, located, err) < 0)
		return fail(err, ERR_UNAVAILABLE,
			    "the policy's upstream_proxy cannot be found; tell the admin");
	if (*proxy->authorization &&
	    make_list(&reach->proxy_headers, "Proxy-Authorization: ", proxy->authorization, err) <
		    0)
		return -1;
	return pin(reach, &host, located, err);
}

/* Every address must be allowed. Keeps those that go the same way as the first. */
static enum way judge(struct located *located)
{
	const Rules rules = origin_rules(uplink);
	enum way first = WAY_REFUSED;
	size_t kept = 0;

	for (size_t i = 0; i < located->count; i++) {
		const struct address address = located->addresses[i];
		enum way way =
			origin_way(uplink, &address, routes_lead_to_host(routes, &rules, &address));

		if (way == WAY_REFUSED)
			return way;
		if (i == 0)
			first = way;
		if (way == first)
			located->addresses[kept++] = address;
	}
	located->count = kept;
	return first;
}

static int find_way(struct reach *reach, const struct host *host, struct error *err)
{
	static struct located located;
	enum way way;

	if (locate_host(host, &located, err) < 0)
		return -1;
	way = judge(&located);
	if (way == WAY_REFUSED)
		return fail(
			err, ERR_DENIED,
			"the server has an address that is not public; the admin can allow a private one in the policy's `fetch_cidrs`");
	if (way == WAY_PROXY)
		return go_by_proxy(reach, host->port, &located, err);
	return add_target(reach, host, err) < 0 ? -1 : pin(reach, host, &located, err);
}

int reach_vet(const char *url, struct reach **ret, struct error *err)
{
	struct reach *reach;
	struct host host;
	int result;

	if (origin_parse(url, &host, err) < 0)
		return -1;
	reach = calloc(1, sizeof *reach);
	if (!reach)
		return fail(err, ERR_INTERNAL, "out of memory");
	(void)pthread_mutex_lock(&vetting);
	result = find_way(reach, &host, err);
	(void)pthread_mutex_unlock(&vetting);
	if (result < 0)
		reach_free(&reach);
	else
		*ret = reach;
	return result;
}

/* Transfers */

/* The last word, whatever libcurl made of the URL and of the pins. */
static curl_socket_t open_socket(void *context, curlsocktype purpose, struct curl_sockaddr *to)
{
	const struct reach *reach = context;
	union endpoint far = { 0 };
	struct address address;

	(void)purpose;
	if ((to->family != AF_INET && to->family != AF_INET6) || to->addrlen > sizeof far)
		return CURL_SOCKET_BAD;
	memcpy(&far, (char *)to + offsetof(struct curl_sockaddr, addr), to->addrlen);
	address = endpoint_address(&far);
	for (size_t i = 0; i < reach->n_dialled; i++)
		if (address_equal(&address, &reach->dialled[i]) &&
		    endpoint_port(&far) == reach->port)
			return socket(to->family, SOCK_STREAM | SOCK_CLOEXEC, 0);
	return CURL_SOCKET_BAD;
}

#define SET(option, value) (code = code ? code : curl_easy_setopt(handle, CURLOPT_##option, value))

CURLcode reach_apply(const struct reach *reach, CURL *handle)
{
	CURLcode code = CURLE_OK;

	SET(PROTOCOLS_STR, "http,https");
	SET(FOLLOWLOCATION, 0L);
	SET(NOSIGNAL, 1L);
	SET(USERAGENT, "cubby/" CUBBY_VERSION);
	SET(CONNECTTIMEOUT, (long)REACH_CONNECT_S);

	SET(CONNECT_TO, reach->targets[0]);
	SET(RESOLVE, reach->pins);
	SET(OPENSOCKETFUNCTION, open_socket);
	SET(OPENSOCKETDATA, reach);

	SET(PROXY, reach->proxy);
	SET(NOPROXY, "");
	SET(HTTPPROXYTUNNEL, 1L);
	SET(PROXYHEADER, reach->proxy_headers);
	SET(SUPPRESS_CONNECT_HEADERS, 1L);

	SET(CAINFO, NULL);
	SET(CAPATH, NULL);
	SET(SSL_CTX_FUNCTION, trust_apply);
	return code;
}

static long proxy_status(CURL *handle)
{
	long status = 0;

	(void)curl_easy_getinfo(handle, CURLINFO_HTTP_CONNECTCODE, &status);
	return status;
}

CURLcode reach_perform(const struct reach *reach, CURL *handle)
{
	CURLcode code = reach_apply(reach, handle);

	if (code == CURLE_OK)
		code = curl_easy_perform(handle);
	for (size_t i = 1; code != CURLE_OK && i < reach->n_targets && proxy_status(handle) >= 300;
	     i++) {
		code = curl_easy_setopt(handle, CURLOPT_CONNECT_TO, reach->targets[i]);
		if (code == CURLE_OK)
			code = curl_easy_perform(handle);
	}
	return code;
}

/* Of a proxy's answer only the number is shown: its own words could repeat the credentials. */
int reach_explain(const struct reach *reach, CURL *handle, CURLcode code, struct error *err)
{
	if (proxy_status(handle) >= 300)
		return fail(
			err, ERR_UNAVAILABLE,
			"the policy's upstream_proxy answered %ld; try again, or tell the admin",
			proxy_status(handle));
	if (code == CURLE_COULDNT_CONNECT && reach->proxy[0])
		return fail(err, ERR_UNAVAILABLE,
			    "the policy's upstream_proxy cannot be reached; tell the admin");
	if (code == CURLE_COULDNT_CONNECT)
		return fail(err, ERR_UNAVAILABLE,
			    "cannot connect to the server; check its name and port, or try again");
	if (code == CURLE_PEER_FAILED_VERIFICATION)
		return fail(
			err, ERR_DENIED,
			"the server's certificate has expired, is for another name, or is from an authority that this host does not trust");
	if (code == CURLE_OPERATION_TIMEDOUT)
		return fail(err, ERR_UNAVAILABLE, "the server took too long; try again");
	return fail(err, ERR_UNAVAILABLE, "the transfer failed (%s); try again",
		    curl_easy_strerror(code));
}
