#include "policy/compiler/hints.h"

#include "policy/rules.h"

#include <ctype.h>
#include <sys/param.h>

#define NAMES_SHOWN 8
#define MAX_COST 20000000 /* Pairs of characters compared: under a tenth of a second. */

/* The nearest so far to what was written. */
struct search {
	struct reading *reading;
	const char *written, *best;
	size_t distance;
};

static bool alike(char a, char b)
{
	return tolower((unsigned char)a) == tolower((unsigned char)b) ||
	       (strchr("-_ ", a) && strchr("-_ ", b));
}

/* How many characters must be added, dropped, replaced or swapped with their neighbour. */
static size_t distance(const char *a, size_t a_length, const char *b, size_t b_length)
{
	uint8_t table[NAME_MAX_LENGTH + 1][NAME_MAX_LENGTH + 1];

	for (size_t j = 0; j <= b_length; j++)
		table[0][j] = j;
	for (size_t i = 1; i <= a_length; i++) {
		table[i][0] = i;
		for (size_t j = 1; j <= b_length; j++) {
			int edits = MIN(MIN(table[i - 1][j], table[i][j - 1]) + 1,
					table[i - 1][j - 1] + !alike(a[i - 1], b[j - 1]));

			if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
				edits = MIN(edits, table[i - 2][j - 2] + 1);
			table[i][j] = edits;
		}
	}
	return table[a_length][b_length];
}

/* A slip in a third of the characters is near. After that comes a part, as mem is of memory. */
static void consider(struct search *search, const char *candidate)
{
	size_t written = strnlen(search->written, NAME_MAX_LENGTH + 1);
	size_t length = strnlen(candidate, NAME_MAX_LENGTH + 1), edits;

	search->reading->hint_cost += (written + 1) * (length + 1);
	if (MAX(written, length) > NAME_MAX_LENGTH)
		return;
	edits = distance(search->written, written, candidate, length);
	if (edits > MAX(written, length) / 3) {
		if (written < 3 || !strcasestr(candidate, search->written))
			return;
		edits += NAME_MAX_LENGTH;
	}
	if (!search->best || edits < search->distance) {
		search->best = candidate;
		search->distance = edits;
	}
}

static const char *did_you_mean(const struct search *search)
{
	return search->best ? arena_printf(search->reading->source->arena, "; did you mean '%s'?",
					   search->best)
			    : "";
}

/* Where a key belongs. */
struct home {
	const struct type *type;
	enum { NOWHERE, FAR, ABOVE, BELOW } nearness;
};

static void find_home(const struct type *type, const struct type *parent, const struct type *from,
		      const char *name, struct home *home)
{
	struct home here = { type, parent == from ? BELOW : FAR };

	for (const struct key *key = type->keys; key && key->name; key++) {
		if (key->type == from)
			here.nearness = ABOVE;
		find_home(key->type, type, from, name, home);
	}
	if (here.nearness > home->nearness && schema_key(type, name))
		*home = here;
}

const char *hints_for_key(struct reading *reading, const struct type *type, const char *name)
{
	struct arena *arena = reading->source->arena;
	struct search search = { reading, name };
	struct home home = { 0 };
	char known[512] = "";
	size_t used = 0;

	for (const struct key *key = type->keys; key->name; key++)
		consider(&search, key->name);
	find_home(reading->whole, NULL, type, name, &home);
	if (search.best && home.nearness > FAR)
		return arena_printf(arena, "%s If not, it belongs %s", did_you_mean(&search),
				    home.type->called);
	if (search.best)
		return did_you_mean(&search);
	if (home.type)
		return arena_printf(arena, "; it belongs %s", home.type->called);
	for (const struct key *key = type->keys; key->name && used < sizeof known; key++)
		used += (size_t)snprintf(known + used, sizeof known - used, "%s%s",
					 used ? ", " : "", key->name);
	return arena_printf(arena, "; the keys here are %s", known);
}

const char *hints_for_name(struct reading *reading, const struct node *section, const char *name)
{
	struct arena *arena = reading->source->arena;
	size_t count = section && section->kind == NODE_MAP ? section->count : 0;
	const bool affordable = reading->hint_cost < MAX_COST;
	struct search search = { reading, name };
	const char *hint = "; define it there";

	for (size_t i = 0; affordable && i < count; i++)
		consider(&search, section->items[i]->key->text);
	if (search.best)
		return did_you_mean(&search);
	for (size_t i = 0; count <= NAMES_SHOWN && i < count; i++)
		hint = arena_printf(arena, "%s%s%.63s", hint,
				    i ? ", " : ", or use one of: ", section->items[i]->key->text);
	return hint;
}

const char *hints_for_value(struct reading *reading, const struct key *key, const struct node *node)
{
	const struct type *type = key->type;
	const bool is_entry = type->name_ok && !streq(node->key->text, key->name);
	struct search search = { reading, node->text };

	if (is_entry && schema_key(type, node->key->text)) /* As in specs: {memory: 1GiB}. */
		return arena_printf(reading->source->arena,
				    "; it belongs %s, so put a name above it", type->called);
	if (node->kind != NODE_SCALAR || is_entry)
		return "";
	if (key->or_word)
		consider(&search, key->or_word);
	for (size_t i = 0; i < type->n_words; i++)
		consider(&search, type->words[i]);
	/* Where a list was wanted, the word itself may be right. */
	return search.best && streq(search.best, node->text) ? "" : did_you_mean(&search);
}
