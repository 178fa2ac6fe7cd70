/* Goes through the tables with a view of each policy, in which NULL is an absent value. */
#include "policy/compiler/changes.h"

#include "policy/compiler/model.h"
#include "policy/compiler/print.h"
#include "policy/compiler/uplink.h"
#include "policy/compiler/view.h"

#define UNSET "(not set)"

struct report {
	struct arena *arena;
	FILE *out;
};

static bool same(json_t *before, json_t *after)
{
	return before == after || json_equal(before, after);
}

/* What follows the proxy's user and password, or NULL if there are none. */
static const char *after_secret(const struct key *key, json_t *value)
{
	return value && key->type == &uplink_proxy ? strrchr(json_string_value(value), '@') : NULL;
}

static void print_value(const struct report *report, const struct key *key, json_t *value)
{
	if (!value)
		(void)fputs(UNSET, report->out);
	else if (after_secret(key, value))
		(void)fprintf(report->out, "\"http://...%s\"", after_secret(key, value));
	else if (json_is_object(value) && key->or_word)
		(void)fputs(json_object_size(value) ? "by name" : UNSET, report->out);
	else
		print_inline(value, report->out);
}

static void compare_scalars(const struct report *report, const char *label, const struct key *key,
			    json_t *before, json_t *after)
{
	const char *was = after_secret(key, before), *is = after_secret(key, after);

	(void)fprintf(report->out, "%s: ", label);
	if (was && is && streq(was, is)) {
		(void)fputs("the user or password (not shown)\n", report->out);
		return;
	}
	print_value(report, key, before);
	(void)fputs(" -> ", report->out);
	print_value(report, key, after);
	(void)fputc('\n', report->out);
}

/* Adds to how often an entry is among the counts, and returns what that was. */
static json_int_t tally(json_t *counts, json_t *entry, int step)
{
	auto_free char *text = json_dumps(entry, JSON_ENCODE_ANY);
	json_int_t count = json_integer_value(json_object_get(counts, text));

	(void)json_object_set_new(counts, text, json_integer(count + step));
	return count;
}

/* Prints the entries that the other list lacks, and returns the rest. */
static json_t *print_unmatched(const struct report *report, const char *label, const char *verb,
			       json_t *list, json_t *other)
{
	auto_json json_t *counts = json_object();
	json_t *matched = json_array(), *entry;
	size_t i;

	for (i = 0; i < json_array_size(other); i++)
		(void)tally(counts, json_array_get(other, i), 1);
	json_array_foreach(list, i, entry)
	{
		if (tally(counts, entry, -1) > 0) {
			(void)json_array_append(matched, entry);
			continue;
		}
		(void)fprintf(report->out, "%s: %s ", label, verb);
		if (json_is_object(entry)) /* Among rules, the place decides. */
			(void)fprintf(report->out, "entry %zu, ", i + 1);
		print_inline(entry, report->out);
		(void)fputc('\n', report->out);
	}
	return matched;
}

static void compare_lists(const struct report *report, const char *label, json_t *before,
			  json_t *after)
{
	auto_json json_t *stayed = print_unmatched(report, label, "removed", before, after);
	auto_json json_t *as_now = print_unmatched(report, label, "added", after, before);

	if (!same(stayed, as_now))
		(void)fprintf(report->out, "%s: reordered\n", label);
}

static void compare(const struct report *report, const char *label, const struct key *key,
		    json_t *before, json_t *after);

static void compare_maps(const struct report *report, const char *prefix, const struct type *type,
			 json_t *before, json_t *after)
{
	for (const struct key *key = type->keys; key->name; key++) {
		json_t *was = json_object_get(before, key->name);
		json_t *is = json_object_get(after, key->name);

		if (!same(was, is))
			compare(report, arena_printf(report->arena, "%s%s", prefix, key->name), key,
				was, is);
	}
}

static void compare_variables(const struct report *report, const char *label,
			      const struct type *type, json_t *before, json_t *after)
{
	const char *name;
	json_t *entry;

	json_object_foreach(before, name, entry)
	{
		if (!json_object_get(after, name))
			(void)fprintf(report->out, "%s: removed %s\n", label, name);
	}
	json_object_foreach(after, name, entry)
	{
		json_t *was = json_object_get(before, name);

		if (!was)
			(void)fprintf(report->out, "%s: added %s\n", label, name);
		else if (!same(was, entry))
			compare_maps(report, arena_printf(report->arena, "%s.%s.", label, name),
				     type, was, entry);
	}
}

/* The two differ. */
static void compare(const struct report *report, const char *label, const struct key *key,
		    json_t *before, json_t *after)
{
	json_t *either = before ? before : after;

	if (key->secret)
		(void)fprintf(report->out, "%s: %s (not shown)\n", label,
			      !before ? "set"
			      : after ? "changed"
				      : "removed");
	else if (key->type->name_ok)
		compare_variables(report, label, key->type, before, after);
	else if (json_is_array(either))
		compare_lists(report, label, before, after);
	else if (json_is_object(either))
		compare_maps(report, arena_printf(report->arena, "%s.", label), key->type, before,
			     after);
	else
		compare_scalars(report, label, key, before, after);
}

/* One of the top-level maps of names. Returns whether it did more than add some. */
static bool compare_section(const struct report *report, const struct key *key, json_t *before,
			    json_t *after)
{
	const char *noun =
		arena_printf(report->arena, "%.*s", (int)strlen(key->name) - 1, key->name);
	bool altered = false;
	const char *name;
	json_t *entry;

	json_object_foreach(before, name, entry)
	{
		if (json_object_get(after, name))
			continue;
		(void)fprintf(report->out, "Removed %s %s\n", noun, name);
		altered = true;
	}
	json_object_foreach(after, name, entry)
	{
		json_t *was = json_object_get(before, name);

		if (!was)
			(void)fprintf(report->out, "Added %s %s\n", noun, name);
		if (!was || same(was, entry))
			continue;
		altered = true;
		(void)fprintf(report->out, "Changed %s %s%s", noun, name,
			      key->type->keys ? "\n" : "");
		if (key->type->keys)
			compare_maps(report, "  ", key->type, was, entry);
		else
			compare_scalars(report, "", key, was, entry);
	}
	return altered;
}

static json_t *view_whole(struct arena *arena, const Policy *policy)
{
	static const char nothing[] = "version: 1";

	if (!policy)
		policy = model_read(&(struct source){ arena, "", nothing, strlen(nothing) });
	return view_map(&(struct viewing){ arena, policy, .secrets = true }, &model_whole, policy);
}

struct changes changes_print(struct arena *arena, const Policy *before, const Policy *after,
			     FILE *out)
{
	auto_json json_t *old = view_whole(arena, before);
	auto_json json_t *new = view_whole(arena, after);
	const struct report report = { arena, out };
	struct changes changes = { 0 };

	for (const struct key *key = model_whole.keys; key->name; key++) {
		json_t *was = json_object_get(old, key->name),
		       *is = json_object_get(new, key->name);
		const char *label = arena_printf(arena, "Changed %s", key->name);
		bool altered = true;

		if (same(was, is))
			continue;
		if (!key->type->name_ok)
			compare(&report, label, key, was, is);
		else if (json_is_string(was) || json_is_string(is))
			compare_scalars(&report, label, key, was, is);
		if (key->type->name_ok)
			altered = compare_section(&report, key, was, is);
		changes.any = true;
		changes.to_what_is_kept |= altered && !key->not_kept;
	}
	return changes;
}
