/*
 * For E2B, allowing beats denying, and what is not denied is allowed. So its options are one of
 * Cubby's two kinds of narrowing: if all traffic is denied, one that allows only what it lists;
 * otherwise one that only denies, with exceptions.
 */
#include "supervisor/gateway/e2b/network.h"

#include "policy/addresses.h"
#include "supervisor/copy.h"

#define ALL_TRAFFIC "0.0.0.0/0"

static bool is_range(const char *text)
{
	return address_parse(text, strcspn(text, "/"), &(struct address){ 0 });
}

static bool lists(char *const *texts, size_t count, const char *wanted)
{
	while (count > 0 && !streq(texts[count - 1], wanted))
		count--;
	return count > 0;
}

/* A host's rules are a list of {"transform": {"headers": {NAME: VALUE}}}, all of it optional. */
static bool transforms_nothing(const Verbatim *rules)
{
	static const char *const words[] = { "\"transform\":", "\"headers\":", "null" };

	for (const char *rest = rules->json; *(rest += strspn(rest, "[]{},"));) {
		size_t i = 0;

		while (i < ARRAY_LEN(words) && !starts_with(rest, words[i]))
			i++;
		if (i == ARRAY_LEN(words))
			return false;
		rest += strlen(words[i]);
	}
	return true;
}

static int check_options(const E2bNetwork *network, struct error *err)
{
	for (size_t i = 0; i < network->n_rules; i++)
		if (!transforms_nothing(network->rules[i]->value))
			return e2b_refuse(err, "network.rules with a transform",
					  "it rewrites no request; send the headers yourself");
	if (network->egressproxy)
		return e2b_refuse(err, "network.egressProxy",
				  "the admin can set upstream_proxy in the policy");
	if (network->n_dnsservers > 0)
		return e2b_refuse(err, "network.dnsServers",
				  "a sandbox asks only its own resolver; leave it out");
	if (*network->maskrequesthost)
		return e2b_refuse(err, "network.maskRequestHost", "leave it out");
	if (network->n_httpsports > 0)
		return e2b_refuse(err, "network.httpsPorts", "serve plain HTTP in the sandbox");
	return 0;
}

static int check_lists(const E2bNetwork *network, bool denies_all, struct error *err)
{
	for (size_t i = 0; i < network->n_denyout; i++)
		if (!is_range(network->denyout[i]))
			return fail(err, ERR_INVALID_ARGUMENT,
				    "denyOut takes only addresses and ranges, not '%.100s'",
				    network->denyout[i]);
	/* E2B refuses this too: it looks like a list of all that is allowed, and is not. */
	for (size_t i = 0; i < network->n_allowout; i++)
		if (!denies_all && !is_range(network->allowout[i]))
			return fail(
				err, ERR_INVALID_ARGUMENT,
				"allowOut has the name '%.100s', which closes nothing else; put "
				"ALL_TRAFFIC (" ALL_TRAFFIC ") in denyOut",
				network->allowout[i]);
	return 0;
}

/* Copies the ranges among `texts`, or the names. Returns how many. */
static size_t pick(char *const *texts, size_t count, bool ranges, char **ret)
{
	size_t picked = 0;

	for (size_t i = 0; i < count; i++)
		if (is_range(texts[i]) == ranges)
			ret[picked++] = texts[i];
	return picked;
}

int e2b_network_rules(const E2bNetwork *network, bool internet, NetworkRules **ret,
		      struct error *err)
{
	static const E2bNetwork none = E2B_NETWORK__INIT;
	const E2bNetwork *given = network ?: &none;
	const bool denies_all = !internet ||
				(given->internet_case && !given->allow_internet_access) ||
				lists(given->denyout, given->n_denyout, ALL_TRAFFIC);
	NetworkRules rules = NETWORK_RULES__INIT;
	auto_free char **allowed = NULL;

	*ret = NULL;
	if (check_options(given, err) < 0 || check_lists(given, denies_all, err) < 0)
		return -1;
	if (!denies_all && given->n_allowout + given->n_denyout == 0)
		return 0;
	if (!(allowed = calloc(given->n_allowout + 1, sizeof *allowed)))
		return api_no_memory(err);
	if (denies_all && !lists(given->allowout, given->n_allowout, ALL_TRAFFIC)) {
		rules.allow = allowed;
		rules.n_allow = pick(given->allowout, given->n_allowout, false, rules.allow);
		rules.allow_cidrs = allowed + rules.n_allow;
		rules.n_allow_cidrs =
			pick(given->allowout, given->n_allowout, true, rules.allow_cidrs);
	} else {
		rules.deny_cidrs = given->denyout;
		rules.n_deny_cidrs = given->n_denyout;
		rules.except_cidrs = allowed;
		rules.n_except_cidrs =
			pick(given->allowout, given->n_allowout, true, rules.except_cidrs);
	}
	*ret = message_copy(&rules.base);
	return *ret ? 0 : api_no_memory(err);
}

enum e2b_traffic e2b_network_traffic(const E2bNetwork *network)
{
	if (!network || !network->traffic_case)
		return E2B_TRAFFIC_UNSAID;
	return network->allowpublictraffic ? E2B_TRAFFIC_PUBLIC : E2B_TRAFFIC_PRIVATE;
}

int e2b_serve_network(struct e2b_request *request, struct error *err)
{
	NetworkCall wanted = NETWORK_CALL__INIT;
	auto_message NetworkRules *rules = NULL;

	if (e2b_network_traffic(request->body) != E2B_TRAFFIC_UNSAID)
		return e2b_refuse(err, "allowPublicTraffic in an update", "give it at creation");
	if (e2b_network_rules(request->body, true, &rules, err) < 0)
		return -1;
	wanted.rules = rules;
	wanted.reset = !rules;
	E2B_CALL(request, NETWORK, network, &wanted);
	return api_ask(&request->api, err) < 0 ? -1 : e2b_send_nothing(request);
}

/* Showing the rules */

struct texts {
	char *const *items;
	size_t count;
};

#define TEXTS(rules, list) ((struct texts){ (rules)->list, (rules)->n_##list })

/* One array of all three. With no entry it is left out. */
static void add_list(struct json_object *object, const char *key, const struct texts parts[3])
{
	const char *before = "[";

	if (parts[0].count + parts[1].count + parts[2].count == 0)
		return;
	json_add_key(object, key);
	for (const struct texts *part = parts; part < parts + 3; part++)
		for (size_t i = 0; i < part->count; i++, before = ", ") {
			(void)fputs(before, object->out);
			json_print_string(object->out, part->items[i]);
		}
	(void)fputc(']', object->out);
}

static void add_flag(struct json_object *object, const char *key, bool value)
{
	json_add_key(object, key);
	(void)fputs(value ? "true" : "false", object->out);
}

static bool closes_the_rest(const NetworkRules *rules)
{
	if (rules->n_allow + rules->n_allow_cidrs + rules->n_host_ports > 0)
		return !lists(rules->allow, rules->n_allow, "*");
	return rules->n_deny + rules->n_deny_cidrs + rules->n_except_cidrs == 0;
}

static void add_rules(struct json_object *outer, const NetworkState *state,
		      enum e2b_traffic traffic)
{
	const NetworkRules *rules = state->narrowed ?: state->spec;
	const bool closed = closes_the_rest(rules);
	const bool shows_allowed = closed || state->narrowed;
	struct json_object object;

	add_flag(outer, "allowInternetAccess", !closed && !closes_the_rest(state->spec));
	json_add_key(outer, "network");
	object = json_begin(outer->out);
	if (shows_allowed)
		add_list(&object, "allowOut",
			 (struct texts[]){ TEXTS(rules, allow), TEXTS(rules, allow_cidrs),
					   TEXTS(rules, except_cidrs) });
	add_list(&object, "denyOut",
		 (struct texts[]){ { (char *[]){ ALL_TRAFFIC }, closed },
				   TEXTS(rules, deny),
				   TEXTS(rules, deny_cidrs) });
	add_flag(&object, "allowPublicTraffic", traffic == E2B_TRAFFIC_PUBLIC);
	json_end(&object);
}

int e2b_add_network(struct e2b_request *request, struct json_object *object,
		    enum e2b_traffic traffic, struct error *err)
{
	NetworkCall wanted = NETWORK_CALL__INIT;
	const NetworkState *state;

	E2B_CALL(request, NETWORK, network, &wanted);
	if (api_ask(&request->api, err) < 0)
		return err->code == ERR_DENIED ? 0 : -1; /* An approver sees the rest. */
	state = request->api.dialogue.answer->network;
	if (!state || !state->spec)
		return dialogue_malformed(err);
	add_rules(object, state, traffic);
	return 0;
}
