#include "policy/entries.h"

#include "policy/wiring.h"

#define refuse(err, ...) fail(err, ERR_INVALID_ARGUMENT, __VA_ARGS__)

/* Ranges */

bool entry_parse_block(const char *text, struct block *ret)
{
	size_t length = strcspn(text, "/");
	unsigned implied = memchr(text, ':', length) ? 0 : IPV4_PREFIX;
	const char *digits = text[length] ? text + length + 1 : NULL;
	unsigned long bits = digits ? strtoul(digits, NULL, 10) : 128 - implied;

	if (!address_parse(text, length, &ret->first) || bits > 128 - implied ||
	    (digits && (digits[0] == '\0' || digits[strspn(digits, "0123456789")] != '\0')))
		return false;
	ret->prefix = implied + (unsigned)bits;
	return true;
}

static int explain_range(const char *list, const char *text, struct error *err)
{
	const char *bare = text + strspn(text, "*.");
	struct host host;
	bool is_host = host_parse(bare, strlen(bare), &host);

	if (is_host && host.name[0] != '\0')
		return refuse(err, "is a name; list it under '%s'", list);
	if (is_host && host.port)
		return refuse(err, "has a port, but a range covers every port");
	return refuse(err, "must be " ENTRY_RANGE);
}

int entry_parse_range(const char *list, const char *text, Range *range, struct address *first,
		      struct error *err)
{
	struct block written, block;
	char shown[BLOCK_TEXT];

	if (streq(text, "0.0.0.0") || streq(text, "::"))
		return refuse(err, "is no host's address; add /0 to mean every address");
	if (!entry_parse_block(text, &written))
		return explain_range(list, text, err);
	block = block_around(&written.first, written.prefix);
	if (!address_equal(&block.first, &written.first))
		return refuse(err, "has bits set past its prefix; the whole range is %s",
			      block_format(&block, shown));
	*first = block.first;
	range->address = (ProtobufCBinaryData){ sizeof first->bytes, first->bytes };
	range->prefix = block.prefix;
	return 0;
}

/* Names */

static bool is_ascii(const char *text)
{
	while (*text != '\0' && !(*text & 0x80))
		text++;
	return *text == '\0';
}

static int explain_name(const char *list, const char *text, struct error *err)
{
	const char *bare = text + strspn(text, "*.");
	char shown[HOST_TEXT];
	struct block block;
	struct host host;
	bool is_host = host_parse(bare, strlen(bare), &host);

	if (!is_ascii(text))
		return refuse(err,
			      "is not plain ASCII; write an international name in its xn-- form");
	if (entry_parse_block(text, &block) || (is_host && host.name[0] == '\0'))
		return refuse(err, "is an address; list it under '%s_cidrs', with no port", list);
	if (strchr(text, '/'))
		return refuse(
			err,
			"is a URL, and rules see no scheme or path; write only the host, as NAME or NAME:PORT");
	if (is_host)
		return refuse(
			err,
			"is not a wildcard; write \"*.%s\" for the names below it, and list the name itself too if you mean it",
			host_format(&host, shown));
	if (strpbrk(text, ", ;"))
		return refuse(
			err,
			"has a space or a separator; give each name, and each of its ports, an entry of its own");
	if (bare[strcspn(bare, "*:")] == ':')
		return refuse(
			err,
			"must be a name and one port from 1 to 65535; leave the port out to mean all");
	if (strchr(text, '*'))
		return refuse(
			err,
			"has a misplaced '*'; it stands alone, as in \"*\", or first, as in \"*.example.org\"");
	return refuse(err, "must be " ENTRY_NAME);
}

int entry_parse_name(const char *list, const char *text, NameRule *rule, char name[NAME_SIZE],
		     struct error *err)
{
	struct host host = { 0 };

	if (streq(text, "*") || starts_with(text, "*:")) {
		rule->kind = NAME_RULE__KIND__ANY;
		if (text[1] != '\0' && !host_parse_port(text + 2, strlen(text + 2), &host.port))
			return explain_name(list, text, err);
	} else {
		const char *bare = text + (starts_with(text, "*.") ? 2 : 0);

		rule->kind = bare == text ? NAME_RULE__KIND__EXACT : NAME_RULE__KIND__BELOW;
		if (!host_parse(bare, strlen(bare), &host) || host.name[0] == '\0')
			return explain_name(list, text, err);
	}
	if (streq(host.name, HOST_ALIAS_NAME))
		return refuse(
			err,
			"is the host's loopback, which only 'host_ports' opens; list the ports there");
	rule->name = memcpy(name, host.name, strlen(host.name) + 1);
	rule->port = host.port;
	return 0;
}

void entry_sort(Rules *rules)
{
	if (rules->n_allow > 0)
		qsort(rules->allow, rules->n_allow, sizeof *rules->allow, verdict_compare_rules);
	if (rules->n_deny > 0)
		qsort(rules->deny, rules->n_deny, sizeof *rules->deny, verdict_compare_rules);
}
