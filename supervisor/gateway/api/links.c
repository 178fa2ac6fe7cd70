/* Links: URLs that hold a token for one thing. */
#include "supervisor/gateway/api/api.h"

int api_link_url(const struct exchange *exchange, const Token *link, char *url, size_t size,
		 struct error *err)
{
	char origin[ORIGIN_TEXT];

	if (link->export)
		(void)site_origin(exchange, origin);
	else if (site_port_origin(exchange, link->sandbox, link->port, origin, err) < 0)
		return -1;
	(void)snprintf(url, size, "%s%s%s", origin,
		       link->export ? "/v1/links/" : "/?cubby_link=", link->secret);
	return 0;
}

static int make_link(struct api_request *request, LinkCall *wanted, struct api_link *ret,
		     struct error *err)
{
	const Token *token;

	request->call = API_CALL(request->call.sandbox, LINK, link, wanted);
	if (api_ask(request, err) < 0)
		return -1;
	token = request->dialogue.answer->token;
	if (!token)
		return dialogue_malformed(err);
	(void)snprintf(ret->id, sizeof ret->id, "%s", token->id);
	link__init(&ret->link);
	ret->link.id = ret->id;
	ret->link.url = ret->url;
	ret->link.expires_ns = token->expires_ns;
	return api_link_url(request->exchange, token, ret->url, sizeof ret->url, err);
}

int api_link_export(struct api_request *request, ExportCall *export, uint64_t lifetime_ms,
		    struct api_link *ret, struct error *err)
{
	LinkCall wanted = LINK_CALL__INIT;

	wanted.lifetime_ms = lifetime_ms;
	wanted.target_case = LINK_CALL__TARGET_EXPORT;
	api_choose_format(wanted.export = export);
	return make_link(request, &wanted, ret, err);
}

int api_serve_archive_link(struct api_request *request, struct error *err)
{
	const LinkCall *wanted = request->own;
	struct api_link link;

	if (api_link_export(request, request->also, wanted->lifetime_ms, &link, err) < 0)
		return -1;
	return api_reply(request, &link.link.base, err);
}

int api_serve_port_link(struct api_request *request, struct error *err)
{
	struct api_link link;

	if (make_link(request, request->own, &link, err) < 0)
		return -1;
	return api_reply(request, &link.link.base, err);
}

int api_serve_link(struct api_request *request, struct error *err)
{
	auto_message Answer *answer = NULL;

	request->backend.token = request->options->id;
	if (api_ask(request, err) < 0 || !(answer = api_keep_answer(request, err)))
		return -1;
	if (!answer->token || answer->token->role != TOKEN__ROLE__LINK || !answer->token->export)
		return fail(err, ERR_UNAUTHENTICATED,
			    "this is not a link to a download; ask for one");
	request->call.sandbox = answer->token->sandbox;
	return api_export(request, answer->token->export, err);
}
