/* What a client needs to reach a sandbox's data plane and its ports. */
#include "supervisor/gateway/e2b/e2b.h"
#include "supervisor/secret.h"

/* With no domain the SDKs would name the hosted service's. Nothing under this one resolves. */
#define NO_DOMAIN "no-ports-domain.invalid"

/* Only a create settles it, and E2B's default is public. A fork has its model's. */
static Exposure exposure_for(const struct e2b_request *request, enum e2b_traffic traffic)
{
	if (strchr(request->route->path, '{'))
		return EXPOSURE__EXPOSURE_UNSET;
	return traffic == E2B_TRAFFIC_PRIVATE ? EXPOSURE__EXPOSURE_PRIVATE
					      : EXPOSURE__EXPOSURE_PUBLIC;
}

static int add_domain(struct json_object *object, const struct exchange *exchange,
		      const Answer *answer, enum e2b_traffic traffic, struct error *err)
{
	const bool private = answer->sandbox->exposure == EXPOSURE__EXPOSURE_PRIVATE;
	const char *label = private ? "private" : answer->tokens[1]->secret + strlen(TOKEN_PREFIX);
	char domain[ORIGIN_TEXT] = NO_DOMAIN;
	const enum site_domain kind = site_ports_domain(exchange, label, domain);

	if (traffic == E2B_TRAFFIC_PUBLIC && kind == SITE_NO_DOMAIN)
		return e2b_refuse(err, "allowPublicTraffic: true",
				  "not on this gateway, which has no --ports-domain; leave it out");
	if (traffic == E2B_TRAFFIC_PUBLIC && kind == SITE_BARE_DOMAIN &&
	    !answer->sandbox->spec->public_ports)
		return e2b_refuse(
			err, "allowPublicTraffic: true",
			"not over TLS, unless the admin's spec has public_ports; leave it "
			"out, and send trafficAccessToken in e2b-traffic-access-token");
	json_add_string(object, "domain", domain);
	return 0;
}

int e2b_add_access(struct e2b_request *request, struct json_object *object,
		   enum e2b_traffic traffic, struct error *err)
{
	struct api_request *api = &request->api;
	char *sandbox = api->call.sandbox;
	PassCall wanted = PASS_CALL__INIT;
	const Answer *answer;

	wanted.exposure = exposure_for(request, traffic);
	api->call = API_CALL(sandbox, PASS, pass, &wanted);
	if (api_ask(api, err) < 0)
		return -1;
	answer = api->dialogue.answer;
	if (answer->n_tokens != 2 || !answer->sandbox)
		return dialogue_malformed(err);
	json_add_string(object, "envdAccessToken", answer->tokens[0]->secret);
	json_add_string(object, "trafficAccessToken", answer->tokens[1]->secret);
	return add_domain(object, api->exchange, answer, traffic, err);
}
