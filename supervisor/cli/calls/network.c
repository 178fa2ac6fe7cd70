/* `cubby network`. */
#include "supervisor/cli/listing.h"
#include "supervisor/cli/values.h"

static void add_rules(struct table *table, const char *origin, const char *key, char *const *rules,
		      size_t count)
{
	for (size_t i = 0; i < count; i++) {
		table_cell(table, "%s", origin);
		table_cell(table, "%s", key);
		table_cell(table, "%s", rules[i]);
		table_end_row(table);
	}
}

static bool is_empty(const NetworkRules *rules)
{
	return !rules || protobuf_c_message_get_packed_size(&rules->base) == 0;
}

static void add_layer(struct table *table, const char *origin, const NetworkRules *rules)
{
	if (is_empty(rules)) {
		add_rules(table, origin, "none", (char *[]){ "" }, 1);
		return;
	}
	add_rules(table, origin, "allow", rules->allow, rules->n_allow);
	add_rules(table, origin, "deny", rules->deny, rules->n_deny);
	add_rules(table, origin, "allow-cidr", rules->allow_cidrs, rules->n_allow_cidrs);
	add_rules(table, origin, "deny-cidr", rules->deny_cidrs, rules->n_deny_cidrs);
	add_rules(table, origin, "except-cidr", rules->except_cidrs, rules->n_except_cidrs);
	for (size_t i = 0; i < rules->n_host_ports; i++) {
		char port[16];

		(void)snprintf(port, sizeof port, "%u", rules->host_ports[i]);
		add_rules(table, origin, "host-port", (char *[]){ port }, 1);
	}
}

static int show(const NetworkState *state, struct error *err)
{
	auto_table struct table table = { 0 };

	table_header(&table, "FROM RULE VALUE");
	add_layer(&table, "spec", state->spec);
	if (state->narrowed)
		add_layer(&table, "narrowed", state->narrowed);
	return table_print(&table, err);
}

static void take_words(const struct words *words, char ***ret_list, size_t *ret_count)
{
	*ret_list = words->list;
	*ret_count = words->count;
}

/* rules->host_ports has room for them all. */
static int take_rules(const struct arguments *arguments, NetworkRules *rules, struct error *err)
{
	const struct words *options = arguments->options, *ports = &options[OPTION_HOST_PORT];

	take_words(&options[OPTION_ALLOW], &rules->allow, &rules->n_allow);
	take_words(&options[OPTION_DENY], &rules->deny, &rules->n_deny);
	take_words(&options[OPTION_ALLOW_CIDR], &rules->allow_cidrs, &rules->n_allow_cidrs);
	take_words(&options[OPTION_DENY_CIDR], &rules->deny_cidrs, &rules->n_deny_cidrs);
	take_words(&options[OPTION_EXCEPT_CIDR], &rules->except_cidrs, &rules->n_except_cidrs);
	for (size_t i = 0; i < ports->count; i++) {
		uint64_t port;

		if (!value_port.parse(ports->list[i], &port))
			return misuse(err, "--host-port %s: write %s", ports->list[i],
				      value_port.advice);
		rules->host_ports[rules->n_host_ports++] = (uint32_t)port;
	}
	if (!is_empty(rules) + arguments_has(arguments, OPTION_NONE) +
		    arguments_has(arguments, OPTION_RESET) >
	    1)
		return misuse(err, "give either rules, or --none, or --reset");
	return 0;
}

int cli_network(const struct arguments *arguments, struct error *err)
{
	Call call = remote_call(arguments, CALL__OPERATION_NETWORK);
	NetworkCall network = NETWORK_CALL__INIT;
	NetworkRules rules = NETWORK_RULES__INIT;
	auto_free uint32_t *ports =
		calloc(arguments->options[OPTION_HOST_PORT].count + 1, sizeof *ports);
	auto_dialogue struct dialogue remote = REMOTE_INIT;

	if (!ports)
		return fail(err, ERR_UNAVAILABLE, "out of memory");
	rules.host_ports = ports;
	if (take_rules(arguments, &rules, err) < 0)
		return CLI_MISUSE;
	network.rules = !is_empty(&rules) || arguments_has(arguments, OPTION_NONE) ? &rules : NULL;
	network.reset = arguments_has(arguments, OPTION_RESET);
	call.network = &network;
	if (dialogue_ask(&remote, &call, err) < 0)
		return -1;
	if (!remote.answer->network)
		return dialogue_malformed(err);
	if (arguments_has(arguments, OPTION_JSON))
		listing_print_json(&(struct view){ 0 }, remote.answer->network);
	else if (!network.rules && !network.reset)
		return show(remote.answer->network, err);
	return 0;
}
