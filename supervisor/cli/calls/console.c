/* `cubby console`. */
#include "common/text.h"
#include "supervisor/authority.h"
#include "supervisor/cli/calls/tokens.h"

#include <fcntl.h>
#include <spawn.h>

#define USUAL_LIFETIME_MS (UINT64_C(12) * 60 * 60 * 1000)

static const GatewayState *ask(const struct arguments *arguments, GatewayCall wanted,
			       struct dialogue *remote, struct error *err)
{
	Call call = remote_call(arguments, CALL__OPERATION_GATEWAY);

	call.gateway = &wanted;
	if (dialogue_ask(remote, &call, err) < 0)
		return NULL;
	if (!remote->answer->gateway)
		(void)dialogue_malformed(err);
	return remote->answer->gateway;
}

static int switch_off(const struct arguments *arguments, struct error *err)
{
	auto_dialogue struct dialogue remote = REMOTE_INIT;
	GatewayCall wanted = GATEWAY_CALL__INIT;
	const GatewayState *state;

	for (int id = 0; id < OPTIONS; id++)
		if (id != OPTION_OFF && arguments_has(arguments, id))
			return misuse(err, "--off takes no other option");
	wanted.off = true;
	if (!(state = ask(arguments, wanted, &remote, err)))
		return -1;
	if (*state->url)
		return fail(
			err, ERR_INVALID_STATE,
			"HTTP stays on, since cubbyd was started with --http; restart it without");
	return 0;
}

/* The browser outlives this process, and writes nothing on its terminal. */
static bool open_browser(char *link)
{
	posix_spawn_file_actions_t steps;
	posix_spawnattr_t attributes;
	bool opened = false;

	if (geteuid() == 0 ||
	    (!*(getenv("DISPLAY") ?: "") && !*(getenv("WAYLAND_DISPLAY") ?: "")) ||
	    unsetenv(TOKEN_VARIABLE) < 0 || posix_spawnattr_init(&attributes) ||
	    posix_spawn_file_actions_init(&steps))
		return false;
	if (!posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID) &&
	    !posix_spawn_file_actions_addopen(&steps, 0, "/dev/null", O_RDWR, 0) &&
	    !posix_spawn_file_actions_adddup2(&steps, 0, 1) &&
	    !posix_spawn_file_actions_adddup2(&steps, 0, 2))
		opened = !posix_spawnp(NULL, "xdg-open", &steps, &attributes,
				       (char *[]){ "xdg-open", link, NULL }, environ);
	(void)posix_spawn_file_actions_destroy(&steps);
	(void)posix_spawnattr_destroy(&attributes);
	return opened;
}

static void guide(const char *url, char *link)
{
	char host[HOST_NAME_MAX + 1] = "HOST", text[AUTHORITY_TEXT];
	struct authority where;
	bool secure;

	if (open_browser(link)) {
		text_say("opening that link in your browser; it works once, within ten minutes");
		return;
	}
	text_say("open that link in a browser; it works once, within ten minutes");
	(void)gethostname(host, sizeof host);
	if (authority_parse_origin(url, &where, &secure) && authority_is_loopback(&where) &&
	    where.port > 0)
		text_say("from another machine, first run there: ssh -L %d:%s %s", where.port,
			 authority_format(&where, text), host);
}

static int show(const char *url, const char *ticket, struct error *err)
{
	auto_free char *link = NULL;

	if (asprintf(&link, "%s/console/#ticket=%s", url, ticket) < 0) {
		link = NULL;
		return fail(err, ERR_UNAVAILABLE, "out of memory");
	}
	(void)puts(link);
	if (cli_flush(err) < 0)
		return -1;
	if (isatty(STDOUT_FILENO))
		guide(url, link);
	return 0;
}

/* The ticket comes first, so that a mistake in its options does not leave HTTP on. */
static int sign_in(const struct arguments *arguments, TokenCall *token, struct error *err)
{
	auto_dialogue struct dialogue remote = REMOTE_INIT;
	auto_dialogue struct dialogue made = REMOTE_INIT;
	GatewayCall wanted = GATEWAY_CALL__INIT;
	const GatewayState *state = ask(arguments, wanted, &remote, err);
	const bool was_off = state && !*state->url;

	if (!state)
		return -1;
	if (was_off && (geteuid() != 0 || remote_token()))
		return fail(
			err, ERR_UNAVAILABLE,
			"the console needs HTTP, which is off; ask the admin to turn it on with "
			"`sudo cubby console`");
	wanted.address = arguments_value(arguments, OPTION_HTTP, "");
	wanted.on = was_off || *wanted.address;
	if (tokens_create(arguments, token, &made, err) < 0 ||
	    (wanted.on && !(state = ask(arguments, wanted, &remote, err))))
		return -1;
	if (was_off)
		text_say("HTTP is now on at %s, also after a restart; `sudo cubby console --off` "
			 "undoes that",
			 state->url);
	return show(state->url, made.answer->token->secret, err);
}

int cli_console(const struct arguments *arguments, struct error *err)
{
	TokenCall token = TOKEN_CALL__INIT;

	if (arguments_has(arguments, OPTION_OFF))
		return switch_off(arguments, err);
	token.role = TOKEN__ROLE__ADMIN;
	token.lifetime_ms = USUAL_LIFETIME_MS;
	token.note = "console";
	token.ticket = true;
	if (tokens_read_options(arguments, &token, err) < 0)
		return CLI_MISUSE;
	if (token.role == TOKEN__ROLE__MONITOR)
		return misuse(err,
			      "a monitor cannot use the console; choose admin, approver or agent");
	return sign_in(arguments, &token, err);
}
