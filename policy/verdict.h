/* What a spec's network rules say of a name or a connection. Pure functions. */
#pragma once

#include "policy/addresses.h"
#include "policy/names.h"

/* A host as a rule, a URL or a Host header writes it: NAME, IPV4 or [IPV6], then perhaps :PORT. */
struct host {
	char name[NAME_SIZE]; /* Empty if it is an address. */
	struct address address;
	uint16_t port; /* 0 if none is written. */
};

bool host_parse(const char *text, size_t length, struct host *ret) must_check;

/* 1 to 65535, with no leading zero. */
bool host_parse_port(const char *text, size_t length, uint16_t *ret) must_check;

#define HOST_TEXT (NAME_SIZE + 8)
const char *host_format(const struct host *host, char text[HOST_TEXT]);

/* Packed Rules take no more than this, so that they fit in a frame of 1 MiB with its other fields.
 */
#define RULES_MAX_SIZE (1000 * KIB)

/* For qsort(): the order that `allow` and `deny` must have. By name, then kind, port and line. */
int verdict_compare_rules(const void *left, const void *right);

/* What is known of a connection, or of a look-up. */
struct question {
	const char *name;	       /* In normal form; NULL for a connection by address alone. */
	const struct address *address; /* NULL before the name is resolved. */
	uint16_t port;		       /* 0 for a look-up: would any port be allowed? */
	bool host_owns; /* address_unwrap() of the address is one of the host's own. */
};

enum reason {
	ALLOWED_NAME,	   /* `allow` has the name. The client must go on to use an allowed name. */
	ALLOWED_ANY,	   /* `allow` has "*", and the address is public or not yet known. */
	ALLOWED_RANGE,	   /* `allow_cidrs` has the address. */
	ALLOWED_HOST_PORT, /* HOST_ALIAS_NAME or HOST_ALIAS_IPV4, on one of `host_ports`. */
	REFUSED_DENY,
	REFUSED_DENY_RANGE,
	REFUSED_UNLISTED, /* No rule allows the name, or the address, on this port. */
	REFUSED_PRIVATE,  /* Not public, or the host's own, and not in `allow_cidrs`. */
	REFUSED_UNUSABLE, /* No rule can open it: multicast, 0.0.0.0/8, 6to4 and the like. */
	REFUSED_HOST_PORT,
};

struct verdict {
	bool allowed;
	enum reason reason;
	const NameRule *name_rule; /* Whichever decided, if any. */
	const Range *range;
	bool narrowed; /* The spec allows it, and a narrowing refuses. */
};

/*
 * The first of these that applies:
 *  1. the host alias, as the name or the address: by `host_ports` alone. Its name with any other
 *     address is refused;
 *  2. an unusable address, then `deny_cidrs`, on the address as given and as unwrapped;
 *  3. `deny`, for the name on this port. "*" also covers a public address with no name.
 *     A look-up is refused only by a rule with no port;
 *  4. `allow_cidrs`, on the unwrapped address, with or without a name;
 *  5. an address that is not public, or is the host's own;
 *  6. `allow`: "*", then the name;
 *  7. unlisted.
 */
struct verdict verdict_decide(const Rules *rules, const struct question *question);

/*
 * The same, where a narrowing, or NULL, must allow it too. So whatever that holds, it cannot widen.
 * One that only denies leaves the rest to the spec.
 */
struct verdict verdict_decide_narrowed(const Rules *rules, const Rules *narrowing,
				       const struct question *question);

/* Whether one entry of `allow` matches all that this one does. */
bool verdict_covers(const Rules *rules, const NameRule *rule);

/* Whether the address is public: global unicast once unwrapped. The host may still own it. */
bool verdict_is_public(const Rules *rules, const struct address *address);

/* Whether the address is refused whatever the name and the port. */
bool verdict_is_closed(const Rules *rules, const struct address *address);

/* As it is written. */
#define RULE_TEXT (HOST_TEXT + 2)
const char *verdict_format_rule(const NameRule *rule, char text[RULE_TEXT]);

/*
 * One line, without the destination: the deciding rule and its line in the policy, or the line to
 * add that would allow it, such as: not allowed; add `allow: ["example.com:443"]` to the network of
 * spec small
 */
#define EXPLANATION_TEXT 640
const char *verdict_explain(const Rules *rules, const struct question *question,
			    const struct verdict *verdict, char text[EXPLANATION_TEXT]);
