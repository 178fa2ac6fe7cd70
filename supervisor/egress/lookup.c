#include "supervisor/egress/lookup.h"

#include "policy/wiring.h"
#include "supervisor/egress/dns.h"

#include <ares.h>
#include <arpa/nameser.h>

#define MAX_PENDING 4096
#define TYPE_CAA 257

/* HTTPS and SVCB are left out: they carry keys that would hide a ClientHello's name. */
static const uint16_t passed_types[] = { ns_t_cname, ns_t_mx,  ns_t_ns,	   ns_t_soa,
					 ns_t_srv,   ns_t_txt, ns_t_naptr, TYPE_CAA };

struct lookup {
	struct asker asker;
	struct dns_query query;
};

static uint8_t reply[DNS_MAX_MESSAGE];
static size_t pending;

static size_t room(const struct lookup *lookup)
{
	return lookup->asker.over_tcp ? sizeof reply : lookup->query.udp_size;
}

static void answer(const struct lookup *lookup, int code, const struct address *addresses,
		   size_t count, uint32_t ttl)
{
	lookup->asker.deliver(
		&lookup->asker, reply,
		dns_reply(&lookup->query, code, addresses, count, ttl, reply, room(lookup)));
}

static bool wants_addresses(const struct dns_query *query)
{
	return query->type == ns_t_a || query->type == ns_t_aaaa;
}

/* The sandbox learns only the addresses that it may reach, and each is judged again when it is
 * used. */
static void answer_vetted(const struct lookup *lookup, const uint8_t *upstream, int size)
{
	static struct address addresses[RESOLVER_MAX_ADDRESSES];
	const char *name = lookup->query.name;
	uint32_t ttl = 0;
	size_t count = resolver_addresses(upstream, size, lookup->query.type, addresses, &ttl),
	       kept = 0;

	for (size_t i = 0; i < count; i++) {
		struct address address = addresses[i];
		struct question question = { name, &address, 0, host_owns(&address) };
		struct verdict verdict = broker_decide(&question);

		if (!verdict.allowed) {
			journal_verdict("resolve", &question, &verdict);
		} else if (verdict.reason != ALLOWED_HOST_PORT &&
			   address_is_ipv4(&address) == (lookup->query.type == ns_t_a)) {
			pins_add(&address, name);
			addresses[kept++] = address;
		}
	}
	answer(lookup, ns_r_noerror, addresses, kept, ttl);
}

static void resolved(void *context, int status, int timeouts, unsigned char *upstream, int size)
{
	auto_free struct lookup *lookup = context;

	(void)timeouts;
	pending--;
	if (status == ARES_SUCCESS && wants_addresses(&lookup->query)) {
		answer_vetted(lookup, upstream, size);
	} else if (status == ARES_SUCCESS) {
		lookup->asker.deliver(&lookup->asker, reply,
				      dns_reply_from(&lookup->query, upstream, (size_t)size, reply,
						     room(lookup)));
	} else if (status == ARES_ENODATA || status == ARES_ENOTFOUND) {
		answer(lookup, status == ARES_ENODATA ? ns_r_noerror : ns_r_nxdomain, NULL, 0, 0);
	} else {
		journal_note("resolve", "unavailable", &(struct question){ lookup->query.name },
			     status == ARES_ECANCELLED
				     ? ""
				     : "it is allowed, but the host's resolvers gave no answer");
		answer(lookup, ns_r_servfail, NULL, 0, 0);
	}
}

static bool worth_asking(const struct dns_query *query)
{
	for (size_t i = 0; i < ARRAY_LEN(passed_types); i++)
		if (query->type == passed_types[i])
			return true;
	return query->type == ns_t_a || (query->type == ns_t_aaaa && host_has_ipv6());
}

static void answer_host_alias(const struct lookup *lookup)
{
	struct address alias;
	bool known = address_parse(HOST_ALIAS_IPV4, strlen(HOST_ALIAS_IPV4), &alias);

	answer(lookup, ns_r_noerror, &alias, known && lookup->query.type == ns_t_a, 3600);
}

static void ask_upstream(const struct lookup *lookup)
{
	struct lookup *copy = pending < MAX_PENDING ? malloc(sizeof *copy) : NULL;

	if (!copy) {
		answer(lookup, ns_r_servfail, NULL, 0, 0);
		return;
	}
	*copy = *lookup;
	pending++;
	resolver_refresh();
	resolver_ask(copy->query.name, copy->query.type, resolved, copy);
}

/* A refusal is "no such name", which clients neither retry nor wait on. */
static void judge(const struct lookup *lookup)
{
	struct question question = { lookup->query.name };
	struct verdict verdict = broker_decide(&question);

	journal_verdict("resolve", &question, &verdict);
	if (!verdict.allowed)
		answer(lookup, ns_r_nxdomain, NULL, 0, 0);
	else if (verdict.reason == ALLOWED_HOST_PORT)
		answer_host_alias(lookup);
	else if (worth_asking(&lookup->query))
		ask_upstream(lookup);
	else
		answer(lookup, ns_r_noerror, NULL, 0, 0);
}

void lookup_start(const struct asker *asker, const uint8_t *message, size_t size)
{
	struct lookup lookup = { *asker };
	int code = dns_parse_query(message, size, &lookup.query);

	if (code == DNS_IGNORE)
		asker->deliver(asker, NULL, 0);
	else if (code != ns_r_noerror)
		answer(&lookup, code, NULL, 0, 0);
	else if (!lookup.query.name[0] || lookup.query.type == ns_t_ptr)
		answer(&lookup, ns_r_nxdomain, NULL, 0, 0);
	else
		judge(&lookup);
}
