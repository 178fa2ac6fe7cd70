/* `cubby credential`. Keys come on standard input, so that no list of processes shows them. */
#include "supervisor/cli/keys.h"
#include "supervisor/cli/listing.h"
#include "supervisor/cli/signals.h"
#include "supervisor/cli/stream.h"

#include <termios.h>

#define MAX_TEXT (8 * KIB)

/* One line, with no echo. A signal must not leave the terminal like that. */
static ssize_t ask_terminal(char *text, const struct termios *saved, struct error *err)
{
	struct termios quiet = *saved;
	struct pollfd events[] = { { STDIN_FILENO, POLLIN }, { -1, POLLIN } };
	struct signals signals;
	ssize_t size = -1;

	if (signals_watch(&signals, err) < 0)
		return -1;
	events[1].fd = signals.stopping;
	quiet.c_lflag = (quiet.c_lflag & ~(tcflag_t)ECHO) | ECHONL | ICANON;
	if (tcsetattr(STDIN_FILENO, TCSANOW, &quiet) < 0)
		return fail(err, ERR_UNAVAILABLE, "cannot hide what is typed: %m; use a pipe");
	(void)fputs("KEY:SECRET: ", stderr);
	(void)fflush(stderr);
	if (poll(events, ARRAY_LEN(events), -1) > 0 && !events[1].revents)
		size = read(STDIN_FILENO, text, MAX_TEXT);
	(void)tcsetattr(STDIN_FILENO, TCSAFLUSH, saved);
	return size < 0 ? fail(err, ERR_UNAVAILABLE, "interrupted; nothing was stored") : size;
}

static ssize_t read_input(char *text, struct error *err)
{
	struct termios saved;
	ssize_t size;

	if (tcgetattr(STDIN_FILENO, &saved) == 0)
		return ask_terminal(text, &saved, err);
	size = stream_read(STDIN_FILENO, text, MAX_TEXT);
	return size < 0 ? fail(err, ERR_INVALID_ARGUMENT, "cannot read standard input: %m") : size;
}

int cli_credential_add(const struct arguments *arguments, struct error *err)
{
	Call call = remote_tenant_call(arguments, CALL__OPERATION_ADD_CREDENTIAL);
	Credential credential = CREDENTIAL__INIT;
	auto_dialogue struct dialogue remote = REMOTE_INIT;
	char text[MAX_TEXT + 1];
	ssize_t size;

	if (!arguments_has(arguments, OPTION_ENDPOINT))
		return misuse(err, "say where the service is, with --endpoint URL");
	size = read_input(text, err);
	if (size < 0)
		return -1;
	if (size == (ssize_t)MAX_TEXT ||
	    !keys_parse(text, (size_t)size, &credential.key, &credential.secret))
		return fail(
			err, ERR_INVALID_ARGUMENT,
			"give one line on standard input: the access key, a colon and the secret");
	credential.name = arguments->operands.list[0];
	credential.endpoint = arguments_value(arguments, OPTION_ENDPOINT, "");
	credential.region = arguments_value(arguments, OPTION_REGION, "");
	call.add_credential = &credential;
	if (dialogue_ask(&remote, &call, err) < 0)
		return -1;
	(void)puts(credential.name);
	return 0;
}

int cli_credential_remove(const struct arguments *arguments, struct error *err)
{
	Call call = remote_tenant_call(arguments, CALL__OPERATION_REMOVE_CREDENTIAL);
	auto_dialogue struct dialogue remote = REMOTE_INIT;

	call.remove_credential = arguments->operands.list[0];
	return dialogue_ask(&remote, &call, err);
}

static void add_members(struct json_object *object, const void *item)
{
	static const char *const shown[] = { "name", "tenant", "endpoint", "region", "changed_ns" };
	const Credential *credential = item;

	json_add_string(object, "id", credential->name);
	for (size_t i = 0; i < ARRAY_LEN(shown); i++)
		json_add_field(object, item,
			       protobuf_c_message_descriptor_get_field_by_name(
				       &credential__descriptor, shown[i]));
}

static void add_row(struct table *table, const void *item)
{
	const Credential *credential = item;

	table_cell(table, "%s", credential->name);
	table_cell(table, "%s", credential->tenant);
	table_cell(table, "%s", credential->endpoint);
	table_cell(table, "%s", credential->region);
	table_time(table, credential->changed_ns);
}

static const struct view credentials = { "credentials", add_members,
					 "NAME TENANT ENDPOINT REGION CHANGED", add_row };

int cli_credential_list(const struct arguments *arguments, struct error *err)
{
	Call call = remote_tenant_call(arguments, CALL__OPERATION_CREDENTIALS);

	return listing_show(&credentials, arguments, &call, err);
}
