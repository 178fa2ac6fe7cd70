/* What a tenant stores with cubbyd by name: FOLDER/TENANT/NAME, each a file of one message. */
#pragma once

#include "supervisor/daemon/client.h"

struct shelf {
	const char *folder, *noun;
	const ProtobufCMessageDescriptor *type;
	bool (*is_sound)(const void *message); /* Of a version that is known, and whole. */
	size_t max_size, max_count;	       /* The count is for each tenant. */
};

/* `ret` is the address of a pointer to a message, which is NULL if there is none of that name. */
int shelf_load(const struct shelf *shelf, const char *tenant, const char *name, void *ret,
	       struct error *err) must_check;

/* Makes or replaces it; or with NULL, removes it. Returns once that is on the disk. */
int shelf_change(const struct shelf *shelf, const char *tenant, const char *name,
		 const ProtobufCMessage *message, struct error *err) must_check;

typedef int shelf_visitor(struct call *call, const char *tenant, void *message, struct error *err);

/* In the order of their names, until `visit` fails. A NULL tenant is for every one's. */
int shelf_each(const struct shelf *shelf, const char *tenant, shelf_visitor *visit,
	       struct call *call, struct error *err) must_check;
