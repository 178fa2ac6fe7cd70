/* Tenants' keys to S3-compatible services. They leave only for the processes that use them. */
#include "common/paths.h"
#include "supervisor/daemon/audit.h"
#include "supervisor/daemon/buckets.h"
#include "supervisor/daemon/calls.h"
#include "supervisor/daemon/credential_rules.h"

#define CREDENTIAL_FORMAT 1
#define MAX_CREDENTIAL (4 * KIB)
#define MAX_CREDENTIALS 100

static LIST_HEAD(, reliance) reliances;
static struct lock removing; /* From the search for a credential's users until it has gone. */

static bool is_sound(const void *message)
{
	return ((const Credential *)message)->version == CREDENTIAL_FORMAT;
}

static const struct shelf shelf = { CREDENTIALS_DIR, "credential",   &credential__descriptor,
				    is_sound,	     MAX_CREDENTIAL, MAX_CREDENTIALS };

void credentials_rely(struct reliance *reliance, const char *tenant, const Template *template)
{
	fiber_lock(&removing);
	*reliance = (struct reliance){ tenant, template };
	LIST_INSERT_HEAD(&reliances, reliance, link);
	fiber_unlock(&removing);
}

void credentials_release(struct reliance *reliance)
{
	if (reliance->template)
		LIST_REMOVE(reliance, link);
}

static int pack(const char *tenant, const Bucket *bucket, ProtobufCBinaryData *ret,
		struct error *err)
{
	auto_message Credential *credential = NULL;

	if (shelf_load(&shelf, tenant, bucket->credential, &credential, err) < 0)
		return -1;
	if (!credential)
		return fail(
			err, ERR_NOT_FOUND,
			"the bucket at %.300s needs the credential %s, which you do not have; run "
			"`cubby credential add %s --endpoint URL`",
			bucket->target, bucket->credential, bucket->credential);
	ret->data = malloc(credential__get_packed_size(credential));
	if (!ret->data)
		return no_memory(err);
	ret->len = credential__pack(credential, ret->data);
	return 0;
}

int credentials_gather(const char *tenant, const Template *template, struct keyring *ret,
		       struct error *err)
{
	if (template->n_buckets > MAX_BUCKETS)
		return fail(err, ERR_INVALID_ARGUMENT, "a template has at most %d buckets",
			    MAX_BUCKETS);
	for (; ret->count < template->n_buckets; ret->count++)
		if (pack(tenant, template->buckets[ret->count], &ret->packed[ret->count], err) < 0)
			return -1;
	return 0;
}

void credentials_done(struct keyring *keyring)
{
	while (keyring->count > 0)
		free(keyring->packed[--keyring->count].data);
}

int credentials_send(struct instance *instance, struct error *err)
{
	auto_keyring struct keyring keyring = { 0 };
	Keys keys = KEYS__INIT;

	if (credentials_gather(instance->view->tenant, instance->stored->template_, &keyring, err) <
	    0)
		return -1;
	instance->keys_stale = false; /* Before the wait, in which they may change again. */
	keys.credentials = keyring.packed;
	keys.n_credentials = keyring.count;
	if (keyring.count == 0 ||
	    keeping_ask(instance, KEEPER_REQUEST(KEYS, keys, &keys), NULL, NULL, err) == 0)
		return 0;
	instance->keys_stale = true;
	return -1;
}

static bool needs(const Template *template, const char *name)
{
	for (size_t i = 0; i < template->n_buckets; i++)
		if (streq(template->buckets[i]->credential, name))
			return true;
	return false;
}

/* Whether it uses the credential that the call is about. */
static bool is_user(const struct call *call, const struct instance *instance)
{
	return streq(instance->view->tenant, call->grants->tenant) && instance_is_live(instance) &&
	       needs(instance->stored->template_, call->entry.credential);
}

static int refresh(struct call *call, struct instance *instance, struct error *err)
{
	auto_locked struct instance *locked = NULL;

	if (!is_user(call, instance))
		return 0;
	locked = instance_lock(instance, call, err);
	if (locked ? locked->keys_stale && locked->sandbox.init >= 0 &&
			     credentials_send(locked, err) < 0
		   : !instance->gone)
		call->answer.notice =
			"a sandbox does not answer; it gets the new keys once it does";
	return 0;
}

/* Each is marked first, so that its tender does it if this call is slow or its client goes. */
static int rotate(struct call *call, struct error *err)
{
	struct instance *instance;

	TAILQ_FOREACH(instance, &registry, link) {
		instance->keys_stale |= is_user(call, instance);
		tender_notify(instance);
	}
	return registry_each(call, refresh, err);
}

int call_add_credential(struct call *call, struct error *err)
{
	const Credential *given = call->request->add_credential;
	Credential credential = *given;
	char endpoint[ENDPOINT_TEXT];

	call->entry.credential = rule_name_ok(given->name) ? given->name : "";
	if (credential_check(given, endpoint, err) < 0)
		return -1;
	credential.base.n_unknown_fields = 0;
	credential.endpoint = endpoint;
	credential.version = CREDENTIAL_FORMAT;
	credential.tenant = (char *)call->grants->tenant;
	credential.changed_ns = clock_ns(CLOCK_REALTIME);
	if (audit_intend(call, err) < 0 ||
	    shelf_change(&shelf, credential.tenant, credential.name, &credential.base, err) < 0)
		return -1;
	return rotate(call, err);
}

static int check_template(struct call *call, const char *tenant, void *own, struct error *err)
{
	const Template *template = ((const OwnTemplate *)own)->template_;

	(void)tenant;
	if (!needs(template, call->entry.credential))
		return 0;
	return fail(err, ERR_IN_USE, "the template %s uses the credential %s; remove it first",
		    template->name, call->entry.credential);
}

static int check_unused(struct call *call, struct error *err)
{
	const char *tenant = call->grants->tenant, *name = call->entry.credential;
	const struct reliance *reliance;
	const struct instance *instance;

	LIST_FOREACH(reliance, &reliances, link)
		if (streq(reliance->tenant, tenant) && needs(reliance->template, name))
			return fail(
				err, ERR_IN_USE,
				"a sandbox or template that uses the credential %s is being made; "
				"try again",
				name);
	TAILQ_FOREACH(instance, &registry, link)
		if (is_user(call, instance))
			return fail(err, ERR_IN_USE,
				    "sandbox %s uses the credential %s; destroy it first",
				    instance->view->id, name);
	return shelf_each(&templates_shelf, tenant, check_template, call, err);
}

int call_remove_credential(struct call *call, struct error *err)
{
	char *name = call->request->remove_credential;
	int result;

	if (!rule_name_ok(name))
		return fail(err, ERR_INVALID_ARGUMENT, "a credential's name is " NAME_RULE);
	call->entry.credential = name;
	(void)!audit_intend(call, err); /* A full disk must not prevent making room. */
	fiber_lock(&removing);
	result = check_unused(call, err);
	if (result == 0)
		result = shelf_change(&shelf, call->grants->tenant, name, NULL, err);
	fiber_unlock(&removing);
	return result;
}

static int send_one(struct call *call, const char *tenant, void *message, struct error *err)
{
	Credential shown = *(const Credential *)message, *list = &shown;
	Answer answer = ANSWER__INIT;

	(void)tenant;
	shown.key = shown.secret = "";
	answer.credentials = &list;
	answer.n_credentials = 1;
	return call_send(call, &answer, NULL, err);
}

int call_credentials(struct call *call, struct error *err)
{
	return shelf_each(&shelf, call->admin ? NULL : call->grants->tenant, send_one, call, err);
}
