/* `cubby policy explain`: the broker's verdict on a destination, with nothing run or resolved. */
#include "supervisor/cli/cli.h"

#include "policy/verdict.h"
#include "policy/wiring.h"
#include "supervisor/json.h"
#include "supervisor/sandbox/sandbox.h"

#include <ifaddrs.h>
#include <netinet/in.h>

#define PORTS (UINT16_MAX + 1)

struct answer {
	const Rules *rules;
	struct host host;
	struct question question;
	struct verdict verdict;
	/* Where no port was given: what most ports get, and those that get the opposite. */
	bool usually_allowed;
	uint16_t exceptions[PORTS];
	size_t n_exceptions;
};

static const char *const reasons[] = {
	[ALLOWED_NAME] = "allow",	 [ALLOWED_ANY] = "allow",
	[ALLOWED_RANGE] = "allow_cidrs", [ALLOWED_HOST_PORT] = "host_ports",
	[REFUSED_DENY] = "deny",	 [REFUSED_DENY_RANGE] = "deny_cidrs",
	[REFUSED_UNLISTED] = "unlisted", [REFUSED_PRIVATE] = "private",
	[REFUSED_UNUSABLE] = "unusable", [REFUSED_HOST_PORT] = "host_ports",
};

static uint16_t port_of_scheme(const char *url)
{
	static const struct {
		const char *start;
		uint16_t port;
	} schemes[] = {
		{ "http:", 80 }, { "https:", 443 }, { "ws:", 80 },	{ "wss:", 443 },
		{ "ssh:", 22 },	 { "git:", 9418 },  { "git+ssh:", 22 }, { "git+https:", 443 },
	};

	for (size_t i = 0; i < ARRAY_LEN(schemes); i++)
		if (strncasecmp(url, schemes[i].start, strlen(schemes[i].start)) == 0)
			return schemes[i].port;
	return 0;
}

/* HOST[:PORT], IPv6 with no brackets, a URL with or without its scheme, or git's USER@HOST:PATH. */
static bool parse_destination(const char *text, struct host *ret)
{
	const char *slash = strchr(text, '/');
	bool has_scheme = slash && slash > text && starts_with(slash - 1, "://");
	const char *start = has_scheme ? slash + 2 : text, *end = start + strcspn(start, "/\\?#");
	const char *at = memrchr(start, '@', (size_t)(end - start));

	if (address_parse(text, strlen(text), &ret->address))
		return true;
	start = at ? at + 1 : start;
	if (host_parse(start, (size_t)(end - start), ret)) {
		if (has_scheme && ret->port == 0)
			ret->port = port_of_scheme(text);
		return has_scheme || !slash || ret->name[0] != '\0'; /* 10.0.0.0/8 is no URL. */
	}
	if (!at || has_scheme || !host_parse(start, strcspn(start, ":"), ret))
		return false;
	ret->port = port_of_scheme("ssh:");
	return true;
}

static bool host_owns(const struct address *address)
{
	struct ifaddrs *list = NULL;
	bool owned = false;

	if (getifaddrs(&list) < 0)
		return false;
	for (const struct ifaddrs *entry = list; entry && !owned; entry = entry->ifa_next) {
		const struct sockaddr *any = entry->ifa_addr;
		struct address own;

		if (any && any->sa_family == AF_INET)
			own = address_from_ipv4(&((const struct sockaddr_in *)any)->sin_addr);
		else if (any && any->sa_family == AF_INET6)
			memcpy(own.bytes, &((const struct sockaddr_in6 *)any)->sin6_addr,
			       sizeof own);
		else
			continue;
		owned = address_equal(&own, address);
	}
	freeifaddrs(list);
	return owned;
}

static struct verdict decide_port(const struct answer *answer, uint32_t port)
{
	struct question question = answer->question;

	question.port = (uint16_t)port;
	return verdict_decide(answer->rules, &question);
}

/* All the ports that no rule names fare alike. The verdict is an allowed port's, if there is one.
 */
static void decide_every_port(struct answer *answer)
{
	const Rules *rules = answer->rules;
	bool named[PORTS] = { false };
	uint32_t other = 1;

	for (size_t i = 0; i < rules->n_allow; i++)
		named[(uint16_t)rules->allow[i]->port] = true;
	for (size_t i = 0; i < rules->n_deny; i++)
		named[(uint16_t)rules->deny[i]->port] = true;
	for (size_t i = 0; i < rules->n_host_ports; i++)
		named[(uint16_t)rules->host_ports[i]] = true;
	while (other < UINT16_MAX && named[other])
		other++;
	answer->verdict = decide_port(answer, other);
	answer->usually_allowed = answer->verdict.allowed;
	for (uint32_t port = 1; port < PORTS; port++)
		if (named[port] && decide_port(answer, port).allowed != answer->usually_allowed)
			answer->exceptions[answer->n_exceptions++] = (uint16_t)port;
	if (!answer->usually_allowed && answer->n_exceptions > 0)
		answer->verdict = decide_port(answer, answer->exceptions[0]);
}

static void decide(struct answer *answer)
{
	const struct host *host = &answer->host;
	struct address inner = address_unwrap(answer->rules, &host->address);

	if (host->name[0] != '\0')
		answer->question = (struct question){ host->name, NULL, host->port };
	else
		answer->question =
			(struct question){ NULL, &host->address, host->port, host_owns(&inner) };
	if (host->port)
		answer->verdict = decide_port(answer, host->port);
	else
		decide_every_port(answer);
}

static bool depends_on_address(const struct answer *answer)
{
	return answer->question.name && answer->verdict.allowed && answer->verdict.name_rule;
}

static void print_exceptions(const struct answer *answer)
{
	for (size_t i = 0; i < answer->n_exceptions; i++)
		printf("%s%u", i ? ", " : "", answer->exceptions[i]);
}

static void print_text(const struct answer *answer, const char *destination, const char *why)
{
	const struct question *question = &answer->question;

	printf("%s: %s%s\n", destination, answer->verdict.allowed ? "" : "refused: ", why);
	if (answer->n_exceptions > 0) {
		printf("It depends on the port: allowed %s ",
		       answer->usually_allowed ? "on all but" : "only on");
		print_exceptions(answer);
		(void)puts(".");
	}
	if (depends_on_address(answer))
		(void)puts(
			"It depends on what the name resolves to: a private address needs `allow_cidrs`, and `deny_cidrs` wins.");
	if (question->address && answer->verdict.reason == REFUSED_UNLISTED &&
	    answer->rules->n_allow > 0)
		(void)puts("An allowed name that resolves to this address still reaches it.");
	if (question->name ? streq(question->name, "localhost")
			   : address_scope(question->address) == SCOPE_LOOPBACK)
		(void)puts(
			"In a sandbox this is its own loopback, which is always open. The host's is " HOST_ALIAS_NAME
			".");
}

static void print_json(const struct answer *answer, const char *destination, const char *why)
{
	const struct verdict *verdict = &answer->verdict;
	const char *const texts[][2] = {
		{ "destination", destination },
		{ "spec", answer->rules->spec },
		{ "reason", reasons[verdict->reason] },
		{ "explanation", why },
	};

	printf("{\"allowed\": %s", verdict->allowed ? "true" : "false");
	for (size_t i = 0; i < ARRAY_LEN(texts); i++) {
		printf(", \"%s\": ", texts[i][0]);
		json_print_string(stdout, texts[i][1]);
	}
	if (verdict->name_rule || verdict->range)
		printf(", \"line\": %u",
		       verdict->name_rule ? verdict->name_rule->line : verdict->range->line);
	if (answer->n_exceptions > 0) {
		printf(", \"%s\": [", answer->usually_allowed ? "except_ports" : "only_ports");
		print_exceptions(answer);
		(void)putchar(']');
	}
	printf(", \"depends_on_address\": %s}\n", depends_on_address(answer) ? "true" : "false");
}

int cli_explain(const struct arguments *arguments, struct error *err)
{
	auto_sandbox struct sandbox launcher = SANDBOX_NONE;
	char destination[HOST_TEXT], why[EXPLANATION_TEXT];
	auto_message Rules *unpacked = NULL;
	struct answer answer = { 0 };
	Rules rules;

	/* The text is not quoted: a URL may hold a password. */
	if (!parse_destination(arguments->operands.list[1], &answer.host))
		return misuse(
			err,
			"the destination must be one name in ASCII, address or URL, such as example.com:443 or [2001:db8::1]:443");
	if (sandbox_explain(&launcher, arguments_value(arguments, OPTION_TENANT, ""),
			    arguments->operands.list[0], err) < 0)
		return -1;
	unpacked = rules__unpack(NULL, launcher.reply->rules.len, launcher.reply->rules.data);
	if (!unpacked || !launcher.info || !launcher.info->spec)
		return fail(err, ERR_INTERNAL,
			    "the launcher's reply is damaged; run `cubby doctor`");
	rules = *unpacked;
	rules.spec = launcher.info->spec->name; /* Which a spec with no network has too. */
	answer.rules = &rules;
	decide(&answer);
	(void)host_format(&answer.host, destination);
	(void)verdict_explain(&rules, &answer.question, &answer.verdict, why);
	(arguments_has(arguments, OPTION_JSON) ? print_json : print_text)(&answer, destination,
									  why);
	return answer.verdict.allowed ? EXIT_SUCCESS : EXIT_FAILURE;
}
