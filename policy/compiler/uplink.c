#include "policy/compiler/uplink.h"

#include "policy/verdict.h"

#include <ctype.h>
#include <nettle/base64.h>

#define MAX_RESOLVERS 8
#define DNS_PORT 53
#define HTTP_PORT 80
#define CREDENTIALS_MAX_LENGTH 1024 /* As written. */

#define SCHEME "http://"
#define PROXY_FORM SCHEME "[USER:PASSWORD@]HOST[:PORT]"

static bool read_resolver(struct reading *reading, const struct key *key, const struct node *node,
			  union value *value)
{
	struct host *host = arena_alloc(reading->source->arena, sizeof *host);
	size_t length = strlen(node->text);
	Resolver *resolver = value->message;

	(void)key;
	if (!address_parse(node->text, length, &host->address) &&
	    !host_parse(node->text, length, host))
		return false;
	resolver->address =
		(ProtobufCBinaryData){ sizeof host->address.bytes, host->address.bytes };
	resolver->port = host->port ? host->port : DNS_PORT;
	return host->name[0] == '\0' && address_scope(&host->address) != SCOPE_UNUSABLE;
}

/* These return what is wrong, in words that hold nothing of the text, or NULL. */

static const char *decode_credentials(const char *text, size_t length, char *out)
{
	bool in_password = false;

	for (size_t i = 0; i < length; i++) {
		unsigned char c = text[i];

		if (strchr("/?#", c) || (c == '%' && !(isxdigit((unsigned char)text[i + 1]) &&
						       isxdigit((unsigned char)text[i + 2]))))
			return "has a bare %, /, ? or # in its user or password; write %25, %2F, %3F or %23";
		in_password |= c == ':';
		if (c == '%') {
			c = (unsigned char)strtoul((char[]){ text[i + 1], text[i + 2], '\0' }, NULL,
						   16);
			i += 2;
		}
		if (iscntrl(c) || (c == ':' && !in_password))
			return "has a control character in its user or password, or a colon in its user, which a proxy cannot be sent";
		*out++ = (char)c;
	}
	(void)stpcpy(out, in_password ? "" : ":");
	return NULL;
}

static const char *parse_credentials(struct arena *arena, const char *text, size_t length,
				     Proxy *proxy)
{
	char plain[CREDENTIALS_MAX_LENGTH + 2],
		encoded[BASE64_ENCODE_RAW_LENGTH(sizeof plain)] = "";
	const char *fault;

	if (length > CREDENTIALS_MAX_LENGTH)
		return "has a user and password of more than 1024 characters";
	fault = decode_credentials(text, length, plain);
	if (fault)
		return fault;
	length = strlen(plain);
	base64_encode_raw(encoded, length, (const uint8_t *)plain);
	proxy->authorization =
		arena_printf(arena, "Basic %.*s", (int)BASE64_ENCODE_RAW_LENGTH(length), encoded);
	return NULL;
}

static const char *parse_proxy(struct arena *arena, const char *text, Proxy *proxy)
{
	const char *at = strrchr(text, '@'), *rest;
	char address[ADDRESS_TEXT];
	struct host host;
	size_t length;

	if (strncasecmp(text, SCHEME, strlen(SCHEME)) != 0)
		return "must start with " SCHEME ", also where it carries HTTPS; write " PROXY_FORM;
	text += strlen(SCHEME);
	rest = at ? at + 1 : text;
	length = strcspn(rest, "/");
	if (strlen(rest + length) > 1)
		return "cannot have a path; write " PROXY_FORM;
	if (!host_parse(rest, length, &host))
		return "has no valid host and port; write " PROXY_FORM
		       ", in quotes, with an IPv6 address in brackets";
	proxy->host = arena_printf(
		arena, "%s", host.name[0] ? host.name : address_format(&host.address, address));
	proxy->port = host.port ? host.port : HTTP_PORT;
	return at ? parse_credentials(arena, text, (size_t)(at - text), proxy) : NULL;
}

/* Never false, which would have the text quoted. */
static bool read_proxy(struct reading *reading, const struct key *key, const struct node *node,
		       union value *value)
{
	const char *fault = parse_proxy(reading->source->arena, node->text, value->message);

	if (fault)
		source_blame(reading->source, node->place, "'%s' %s", key->name, fault);
	return true;
}

static const struct type resolver = {
	"a server's address such as 10.0.0.53, \"10.0.0.53:5353\" or \"[fd00::53]:5353\"",
	.read = read_resolver,
};
static const struct type proxy = { "a URL such as http://proxy.example.com:3128",
				   .read = read_proxy };

static const struct key keys[] = {
	{ "resolvers", &resolver, .max_count = MAX_RESOLVERS },
	{ "upstream_proxy", &proxy, .field = "proxy" },
};

Uplink *uplink_read(struct reading *reading)
{
	Uplink *uplink = arena_alloc(reading->source->arena, sizeof *uplink);

	uplink__init(uplink);
	for (size_t i = 0; i < ARRAY_LEN(keys); i++)
		schema_read_key(reading, &keys[i], reading->root, &uplink->base);
	return uplink;
}
