/* The settings of a new sandbox that the launcher has no use for, and where they come from. */
#pragma once

#include "supervisor/daemon/instance.h"
#include "supervisor/labels.h"

/* settings.c */

int settings_check(const CreateCall *wanted, struct error *err) must_check;

/* `own` is NULL for an admin's template. */
int settings_add(struct call *call, struct instance *instance, const Template *own,
		 struct error *err) must_check;

/* Whether two messages, or NULLs, are equal. For want of memory they are not. */
bool settings_same(const void *one, const void *other);

static inline int settings_add_name(char ***list, size_t *count, const char *text)
{
	return message_list_add(list, count, text, strlen(text));
}

/* labels.c */

/* In place of any value that the key has. */
int labels_set(Sandbox *view, const char *key, const char *value, struct error *err) must_check;

/* The second is for when those of its model have been added. */
int labels_check(const CreateCall *wanted, struct error *err) must_check;
int labels_check_all(const Sandbox *view, struct error *err) must_check;

/* like.c */

/* The sandbox that the call's `like` names. It may be gone after any wait. */
const struct instance *like_find(const struct call *call, struct error *err) must_check;

/* Fails if the new sandbox could show the model's variables to a caller whom the model would not.
 */
int like_check(const struct call *call, const StoredSandbox *model, const StoredSandbox *new,
	       struct error *err) must_check;

/* The same, for the snapshot that it is to start from. */
int like_check_snapshot(const struct call *call, const Stored *snapshot, struct error *err)
	must_check;
