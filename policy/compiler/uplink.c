#include "policy/compiler/uplink.h"

#include "common/text.h"
#include "policy/compiler/view.h"
#include "policy/verdict.h"

#include <ctype.h>
#include <nettle/base64.h>

#define DNS_PORT 53
#define HTTP_PORT 80
#define CREDENTIALS_MAX_LENGTH 1024 /* As written. */

#define SCHEME "http://"
#define PROXY_FORM SCHEME "[USER:PASSWORD@]HOST[:PORT]"
/* Shown for a user and password. It is none, so a policy that has lost them cannot be applied. */
#define HIDDEN "???"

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

static json_t *write_resolver(const struct viewing *viewing, union value value)
{
	const Resolver *resolver = value.message;
	struct host host = {
		.address = block_from_range(&(Range){ .address = resolver->address }).first,
		.port = resolver->port
	};
	char text[HOST_TEXT];

	(void)viewing;
	return json_string(host.port == DNS_PORT ? address_format(&host.address, text)
						 : host_format(&host, text));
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

	if (starts_with(text, HIDDEN "@"))
		return "has " HIDDEN
		       " where `cubby policy show` hid the user and password; write them there, or show the policy with --secrets";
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

/* Encodes only what must be, so that the result is no longer than what was written. */
static const char *encode_credentials(struct arena *arena, const char *authorization)
{
	const char *encoded = authorization + strcspn(authorization, " ");
	size_t length = strlen(encoded);
	char *plain = arena_alloc(arena, length + 1), *text = arena_alloc(arena, 3 * length + 1);
	struct base64_decode_ctx decoder;
	char *out = text;

	base64_decode_init(&decoder);
	if (!base64_decode_update(&decoder, &length, (uint8_t *)plain, length, encoded))
		return HIDDEN;
	while (*plain && !(*plain == ':' && plain[1] == '\0' && !strchr(text, ':'))) {
		size_t size = strchr("%/?#", *plain) ? 0 : text_char_length(plain);

		out = size ? mempcpy(out, plain, size)
			   : out + snprintf(out, 4, "%%%02X", (uint8_t)*plain);
		plain += size ? size : 1;
	}
	return text;
}

static json_t *write_proxy(const struct viewing *viewing, union value value)
{
	const Proxy *proxy = value.message;
	const char *credentials = viewing->secrets
					  ? encode_credentials(viewing->arena, proxy->authorization)
					  : HIDDEN;
	bool has_user = proxy->authorization[0] != '\0', ipv6 = strchr(proxy->host, ':');

	return json_sprintf(SCHEME "%s%s%s%s%s:%u", has_user ? credentials : "",
			    has_user ? "@" : "", ipv6 ? "[" : "", proxy->host, ipv6 ? "]" : "",
			    proxy->port);
}

const struct type uplink_resolver = {
	"a server's address such as 10.0.0.53, \"10.0.0.53:5353\" or \"[fd00::53]:5353\"",
	.read = read_resolver,
	.write = write_resolver,
	.json_type = "string",
};
const struct type uplink_proxy = {
	"a URL such as http://proxy.example.com:3128",
	.read = read_proxy,
	.write = write_proxy,
	.pattern = "^[Hh][Tt][Tt][Pp]://",
	.json_type = "string",
};

void uplink_read(struct reading *reading)
{
	Uplink *uplink = arena_alloc(reading->source->arena, sizeof *uplink);

	uplink__init(uplink);
	for (const struct key *key = reading->whole->keys; key->name; key++)
		if (key->elsewhere == &uplink__descriptor)
			schema_read_key(reading, key, reading->root, &uplink->base);
	reading->policy->uplink = uplink;
}

/* An older uplink lacks the prefixes, behind which a fetch could then reach private addresses. */
void uplink_upgrade(struct reading *reading)
{
	Policy *policy = reading->policy;

	if (!policy->uplink || !reading->root)
		return;
	policy->uplink = memcpy(arena_alloc(reading->source->arena, sizeof *policy->uplink),
				policy->uplink, sizeof *policy->uplink);
	schema_read_key(reading, schema_key(reading->whole, "nat64_prefixes"), reading->root,
			&policy->uplink->base);
}

json_t *uplink_view(const struct viewing *viewing, const struct key *key, const void *policy)
{
	static const Uplink none = UPLINK__INIT;
	const Uplink *uplink = ((const Policy *)policy)->uplink;

	return view_field(viewing, key, uplink ? uplink : &none);
}
