/* Buckets, and the credentials that open them. */
#pragma once

#include "supervisor/daemon/instance.h"

/* credentials.c */

/* A call that is about to store a template or a sandbox. Its credentials stay meanwhile. */
struct reliance {
	const char *tenant;
	const Template *template;
	LIST_ENTRY(reliance) link;
};

void credentials_rely(struct reliance *reliance, const char *tenant, const Template *template);
void credentials_release(struct reliance *reliance);
#define auto_reliance __attribute__((cleanup(credentials_release)))

/* A packed Credential for each of a template's buckets. */
struct keyring {
	ProtobufCBinaryData packed[MAX_BUCKETS];
	size_t count;
};

int credentials_gather(const char *tenant, const Template *template, struct keyring *ret,
		       struct error *err) must_check;
void credentials_done(struct keyring *keyring);
#define auto_keyring __attribute__((cleanup(credentials_done)))

/* Gives the keeper the present ones, if the sandbox has buckets. Needs the lock. */
int credentials_send(struct instance *instance, struct error *err) must_check;

/* buckets.c */

/* Asks the service of each of the template's buckets whether its keys open it. */
int buckets_check(struct call *call, const Template *template, struct reliance *reliance,
		  struct error *err) must_check;
