/* `cubby token`. */
#include "supervisor/cli/calls/tokens.h"

#include "supervisor/cli/listing.h"

static bool parse_role(const char *text, Token__Role *ret)
{
	char name[ENUM_TEXT];

	for (*ret = TOKEN__ROLE__AGENT; *ret <= TOKEN__ROLE__MONITOR; ++*ret)
		if (*ret != TOKEN__ROLE__LINK &&
		    streq(text, json_format_enum(&token__role__descriptor, *ret, name)))
			return true;
	return false;
}

int tokens_read_options(const struct arguments *arguments, TokenCall *wanted, struct error *err)
{
	if (arguments_has(arguments, OPTION_ROLE) &&
	    !parse_role(arguments_value(arguments, OPTION_ROLE, ""), &wanted->role))
		return misuse(err, "--role is agent, approver, admin or monitor");
	wanted->lifetime_ms = arguments->numbers[OPTION_EXPIRES] ?: wanted->lifetime_ms;
	wanted->note = arguments_value(arguments, OPTION_NOTE, wanted->note);
	return 0;
}

int tokens_create(const struct arguments *arguments, TokenCall *wanted, struct dialogue *remote,
		  struct error *err)
{
	Call call = remote_call(arguments, CALL__OPERATION_ADD_TOKEN);

	call.sandbox = arguments_value(arguments, OPTION_SANDBOX, "");
	call.add_token = wanted;
	if (dialogue_ask(remote, &call, err) < 0)
		return -1;
	return remote->answer->token ? 0 : dialogue_malformed(err);
}

int cli_token_create(const struct arguments *arguments, struct error *err)
{
	TokenCall wanted = TOKEN_CALL__INIT;
	auto_dialogue struct dialogue remote = REMOTE_INIT;

	if (tokens_read_options(arguments, &wanted, err) < 0)
		return CLI_MISUSE;
	if (tokens_create(arguments, &wanted, &remote, err) < 0)
		return -1;
	if (arguments_has(arguments, OPTION_JSON))
		listing_print_json(&(struct view){ 0 }, remote.answer->token);
	else
		(void)puts(remote.answer->token->secret);
	return 0;
}

int cli_token_remove(const struct arguments *arguments, struct error *err)
{
	Call call = remote_tenant_call(arguments, CALL__OPERATION_REMOVE_TOKEN);
	auto_dialogue struct dialogue remote = REMOTE_INIT;

	call.remove_token = arguments->operands.list[0];
	return dialogue_ask(&remote, &call, err);
}

static void add_row(struct table *table, const void *item)
{
	const Token *token = item;
	char role[ENUM_TEXT];

	table_cell(table, "%s", token->id);
	table_cell(table, "%s", token->tenant);
	table_cell(table, "%s", json_format_enum(&token__role__descriptor, token->role, role));
	table_cell(table, "%s", token->sandbox);
	table_time(table, token->created_ns);
	table_time(table, token->expires_ns);
	table_cell(table, "%s", token->note);
}

static const struct view tokens = { "tokens", NULL, "ID TENANT ROLE SANDBOX CREATED EXPIRES NOTE",
				    add_row };

int cli_token_list(const struct arguments *arguments, struct error *err)
{
	Call call = remote_call(arguments, CALL__OPERATION_TOKENS);

	call.sandbox = arguments_value(arguments, OPTION_SANDBOX, "");
	return listing_show(&tokens, arguments, &call, err);
}
