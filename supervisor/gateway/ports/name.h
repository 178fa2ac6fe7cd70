/* A port's host: PORT-SANDBOX.DOMAIN, or PORT-SANDBOX.LABEL.DOMAIN. Pure functions. */
#pragma once

#include "supervisor/authority.h"

struct port_name {
	unsigned port;
	char sandbox[NAME_SIZE], label[NAME_SIZE]; /* The second may be empty. */
};

/* `host` is an authority's. */
bool port_name_parse(const char *host, const char *domain, struct port_name *ret);

/* Returns what follows the number, or NULL. */
const char *port_name_parse_port(const char *text, unsigned *ret);
