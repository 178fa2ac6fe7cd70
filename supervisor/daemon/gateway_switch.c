/* A gateway on loopback that root switches on while cubbyd runs. The database remembers it. */
#include "supervisor/daemon/audit.h"
#include "supervisor/daemon/calls.h"
#include "supervisor/daemon/gateway.h"
#include "supervisor/daemon/log.h"
#include "supervisor/daemon/notify.h"
#include "supervisor/daemon/store.h"

#include <stdio.h>

#define USUAL_ADDRESS "127.0.0.1:7080"

static struct gateway_plan plan;
static struct lock switching;

/* Empty if there is none. */
static void recall(char ret[AUTHORITY_TEXT])
{
	auto_rows sqlite3_stmt *rows =
		store_query("SELECT value FROM settings WHERE name = 'http'", NULL);

	(void)snprintf(ret, AUTHORITY_TEXT, "%s", store_next(rows) ? store_text(rows, 0) : "");
}

static int remember(struct call *call, const char *address, struct error *err)
{
	call->entry.outcome = "ok";
	store_begin();
	store_change("REPLACE INTO settings VALUES ('http', ?)", SQL_VALUES(SQL_TEXT(address)));
	audit_insert(&call->entry);
	if (store_commit(err) < 0)
		return -1;
	call->entry.operation = NULL;
	return 0;
}

struct planning {
	const char *address;
	struct error *err;
	int result;
};

static void make_plan(void *context)
{
	struct planning *planning = context;

	planning->result =
		gateway_plan(&(struct gateway_options){ planning->address }, &plan, planning->err);
}

static int start(const char *address, struct error *err)
{
	struct planning planning = { address, err };
	struct error cause;

	fiber_offload(make_plan, &planning);
	if (planning.result < 0) {
		cause = *err;
		return fail(err, cause.code,
			    "%.300s; choose a free port from 1024 up, as in `sudo cubby console "
			    "--http 127.0.0.1:7081`",
			    cause.message);
	}
	if (gateway_start(&plan, err) == 0)
		return 0;
	notify_drop_listener(&plan.listener);
	return -1;
}

static void stop(void)
{
	gateway_stop();
	notify_drop_listener(&plan.listener);
}

void gateway_resume(void)
{
	char address[AUTHORITY_TEXT];
	struct error err;

	recall(address);
	if (*address && start(address, &err) < 0)
		log_event(LOG_ERR, "http_failed", NULL, "HTTP is off: %s", err.message);
}

static int choose_address(const char *given, char ret[AUTHORITY_TEXT], struct error *err)
{
	struct authority where;

	recall(ret);
	if (!authority_parse(*given ? given
			     : *ret ? ret
				    : USUAL_ADDRESS,
			     &where) ||
	    where.port < 0 || !authority_is_loopback(&where))
		return fail(err, ERR_INVALID_ARGUMENT,
			    "give a loopback address and a port, as in " USUAL_ADDRESS
			    "; for any other, start cubbyd with --http");
	(void)authority_format(&where, ret);
	return 0;
}

/* `address` is for the call's record. */
static int switch_on(struct call *call, char address[AUTHORITY_TEXT], struct error *err)
{
	const struct gateway_plan *current = gateway_current();
	const char *given = call->request->gateway->address;

	if (choose_address(given, address, err) < 0)
		return -1;
	if (current && *given && !streq(address, current->address))
		return fail(err, ERR_IN_USE, "HTTP is already on at %s; %s", current->address,
			    current == &plan ? "to move it, first run `sudo cubby console --off`"
					     : "to move it, change cubbyd's --http");
	if (current) {
		call->entry.operation = NULL;
		return 0;
	}
	if (start(address, err) < 0)
		return -1;
	(void)stpcpy(address, plan.address);
	if (remember(call, address, err) == 0)
		return 0;
	stop();
	return -1;
}

/* It stops serving even if the disk is too full to record that. */
static int switch_off(struct call *call, char address[AUTHORITY_TEXT], struct error *err)
{
	recall(address);
	if (gateway_current() == &plan)
		stop();
	if (*address)
		return remember(call, "", err);
	call->entry.operation = NULL;
	return 0;
}

static int use_switch(struct call *call, struct error *err)
{
	const GatewayCall *wanted = call->request->gateway;
	char address[AUTHORITY_TEXT] = "";
	int result;

	call->entry.operation = wanted->on ? "http_on" : "http_off";
	if (call->token || call->client->caller.uid != 0)
		return fail(err, ERR_DENIED,
			    "only root can turn HTTP on or off, and with no token; ask the admin");
	if (wanted->on && wanted->off)
		return fail(err, ERR_INVALID_ARGUMENT, "give either `on` or `off`");
	call->entry.tenant = "root";
	call->entry.destination = address;
	result = (wanted->on ? switch_on : switch_off)(call, address, err);
	audit_finish(call, result < 0 ? error_name(err->code) : "ok");
	call->entry.destination = "";
	return result < 0 ? -1 : store_flush(err);
}

static int describe(struct call *call, struct error *err)
{
	const struct gateway_plan *current = gateway_current();
	GatewayState state = GATEWAY_STATE__INIT;

	state.url = current ? (char *)current->origin : "";
	state.switched = current == &plan;
	call->answer.gateway = call_own(call, message_copy(&state.base));
	return call->answer.gateway ? 0 : no_memory(err);
}

int call_gateway(struct call *call, struct error *err)
{
	const GatewayCall *wanted = call->request->gateway;
	int result = 0;

	fiber_lock(&switching);
	if (wanted->on || wanted->off)
		result = use_switch(call, err);
	if (result == 0)
		result = describe(call, err);
	fiber_unlock(&switching);
	return result;
}
