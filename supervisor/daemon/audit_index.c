#include "supervisor/daemon/audit_index.h"

#include "supervisor/daemon/audit.h"
#include "supervisor/filters.h"

#include <sys/param.h>

/* The size of a block, the marks and the hash are part of the database's format. */
#define BLOCK 4096
#define FAILED 0x8000

enum key { TENANT, SANDBOX, AGENT, OPERATION, OUTCOME, N_KEYS };

/* Little-endian. */
struct mark {
	uint16_t place; /* In the block, with FAILED if its outcome is an error code. */
	uint16_t hashes[N_KEYS];
};

/* FNV-1a, folded. */
static uint16_t hash(const char *text, size_t length)
{
	uint32_t value = 2166136261;

	for (size_t i = 0; i < length; i++)
		value = (value ^ (uint8_t)text[i]) * 16777619;
	return htole16((uint16_t)(value ^ value >> 16));
}

/* Building */

struct draft {
	struct reader reader;
	int64_t first_id, from_ns, to_ns;
	struct mark marks[BLOCK];
	size_t count;
};

static int64_t indexed_below; /* No block of lower ids is missing. */

static void read_block(void *context)
{
	struct draft *draft = context;
	sqlite3_stmt *rows = store_read_apart(
		&draft->reader,
		"SELECT tenant, sandbox, agent, operation, outcome, id, time FROM audit"
		" WHERE id BETWEEN ? AND ? ORDER BY id",
		SQL_VALUES(SQL_NUMBER(draft->first_id), SQL_NUMBER(draft->first_id + BLOCK - 1)));

	draft->from_ns = INT64_MAX;
	draft->to_ns = INT64_MIN;
	for (draft->count = 0; store_next(rows); draft->count++) {
		struct mark *mark = &draft->marks[draft->count];
		const int64_t place = sqlite3_column_int64(rows, N_KEYS) - draft->first_id;
		const int64_t time_ns = sqlite3_column_int64(rows, N_KEYS + 1);

		for (int key = 0; key < N_KEYS; key++) {
			const char *text = store_text(rows, key);

			mark->hashes[key] = hash(text, strlen(text));
		}
		mark->place = htole16(
			(uint16_t)(place |
				   (outcome_is_error(store_text(rows, OUTCOME)) ? FAILED : 0)));
		draft->from_ns = MIN(draft->from_ns, time_ns);
		draft->to_ns = MAX(draft->to_ns, time_ns);
	}
}

static int add_block(struct draft *draft, int64_t first_id)
{
	struct error ignored;

	draft->first_id = first_id;
	fiber_offload(read_block, draft);
	if (store_reader_check(&draft->reader, &ignored) < 0)
		return -1;
	store_begin();
	store_change("INSERT INTO audit_blocks VALUES (?, ?, ?, ?)",
		     SQL_VALUES(SQL_NUMBER(first_id + BLOCK - 1), SQL_NUMBER(draft->from_ns),
				SQL_NUMBER(draft->to_ns),
				SQL_BYTES(draft->marks, draft->count * sizeof *draft->marks)));
	return store_commit(&ignored);
}

/* A block that cannot be added is only slower to search, and is tried again next time. */
void audit_index_update(void)
{
	const int64_t full_below = (audit_last_id + 1) / BLOCK * BLOCK;
	auto_free struct draft *draft =
		indexed_below < full_below ? calloc(1, sizeof *draft) : NULL;

	if (!draft)
		return;
	for (; indexed_below < full_below; fiber_sleep(0)) {
		const int64_t id =
			store_number("SELECT id FROM audit WHERE id >= ? ORDER BY id LIMIT 1",
				     SQL_VALUES(SQL_NUMBER(indexed_below)));
		const int64_t first_id = id ? id / BLOCK * BLOCK : full_below;

		if (first_id < full_below &&
		    !store_number("SELECT 1 FROM audit_blocks WHERE last_id = ?",
				  SQL_VALUES(SQL_NUMBER(first_id + BLOCK - 1))) &&
		    add_block(draft, first_id) < 0)
			break;
		indexed_below = MIN(first_id + BLOCK, full_below);
	}
	store_reader_done(&draft->reader);
}

void audit_index_forget(int64_t from_ns, int64_t to_ns)
{
	struct error ignored;

	for (int64_t last_id = 0;
	     (last_id = store_number(
		      "SELECT last_id FROM audit_blocks WHERE last_id > ? AND to_time >= ?"
		      " AND from_time <= ? ORDER BY last_id LIMIT 1",
		      SQL_VALUES(SQL_NUMBER(last_id), SQL_NUMBER(from_ns), SQL_NUMBER(to_ns))));
	     fiber_sleep(0)) {
		store_begin();
		store_change("DELETE FROM audit_blocks WHERE last_id = ?",
			     SQL_VALUES(SQL_NUMBER(last_id)));
		(void)store_commit(&ignored);
		indexed_below = MIN(indexed_below, last_id + 1 - BLOCK);
	}
}

/* Searching */

struct test {
	enum key key;
	uint16_t choices[AUDIT_MAX_CHOICES];
	size_t count;
};

struct walk {
	const AuditCall *wanted;
	struct test tests[N_KEYS];
	size_t n_tests;
	struct audit_span left; /* What has not been passed yet. */
	bool backward;
	audit_visitor *visit;
	void *context;
};

static void add_test(struct walk *walk, enum key key, const char *text, const char *separators)
{
	struct test *test = &walk->tests[walk->n_tests];

	if (!*text)
		return;
	*test = (struct test){ key };
	walk->n_tests++;
	do {
		const size_t length = strcspn(text, separators);

		test->choices[test->count++] = hash(text, length);
		text += length;
	} while (*text++ && test->count < AUDIT_MAX_CHOICES);
}

static bool may_match(const struct walk *walk, const struct mark *mark)
{
	for (const struct test *test = walk->tests; test < walk->tests + walk->n_tests; test++) {
		size_t i = 0;

		while (i < test->count && test->choices[i] != mark->hashes[test->key])
			i++;
		if (i == test->count)
			return false;
	}
	return !walk->wanted->failed || (le16toh(mark->place) & FAILED);
}

/* These two return whether to go on. */
static bool offer(const struct walk *walk, int64_t low, int64_t high)
{
	const struct audit_span part = { MAX(low, walk->left.low), MIN(high, walk->left.high) };

	return part.low > part.high || walk->visit(walk->context, part);
}

static bool search_block(const struct walk *walk, sqlite3_stmt *row, int64_t first_id)
{
	const AuditCall *wanted = walk->wanted;
	const uint8_t *marks;
	struct mark mark;

	if (sqlite3_column_int64(row, 2) < wanted->since_ns ||
	    (wanted->until_ns && sqlite3_column_int64(row, 1) > wanted->until_ns))
		return true;
	marks = sqlite3_column_blob(row, 3);
	if (!marks || (walk->n_tests == 0 && !wanted->failed))
		return offer(walk, first_id, first_id + BLOCK - 1);
	for (size_t i = 0, count = (size_t)sqlite3_column_bytes(row, 3) / sizeof mark; i < count;
	     i++) {
		int64_t id;

		memcpy(&mark, marks + (walk->backward ? count - 1 - i : i) * sizeof mark,
		       sizeof mark);
		id = first_id + le16toh(mark.place) % BLOCK;
		if (may_match(walk, &mark) && !offer(walk, id, id))
			return false;
	}
	return true;
}

/* Ids with no block are offered whole, and so is all that is left if the blocks cannot be read. */
static void walk_blocks(struct walk *walk, sqlite3_stmt *rows)
{
	while (store_next(rows)) {
		const int64_t last_id = sqlite3_column_int64(rows, 0),
			      first_id = last_id + 1 - BLOCK;

		if (!(walk->backward ? offer(walk, last_id + 1, INT64_MAX)
				     : offer(walk, 0, first_id - 1)) ||
		    !search_block(walk, rows, first_id))
			return;
		if (walk->backward)
			walk->left.high = first_id - 1;
		else
			walk->left.low = last_id + 1;
	}
	(void)offer(walk, 0, INT64_MAX);
}

#define BLOCKS \
	"SELECT last_id, from_time, to_time, marks FROM audit_blocks WHERE last_id BETWEEN ? AND ?"

void audit_index_search(struct reader *reader, const struct audit_filter *filter,
			struct audit_span span, bool backward, audit_visitor *visit, void *context)
{
	struct walk walk = { filter->wanted, .left = span, backward, visit, context };
	sqlite3_stmt *rows = NULL;

	add_test(&walk, SANDBOX, filter->sandbox, "");
	add_test(&walk, AGENT, filter->agent, "");
	add_test(&walk, OUTCOME, filter->wanted->outcome, ",");
	add_test(&walk, OPERATION, filter->wanted->operation, ",");
	add_test(&walk, TENANT, filter->tenant, "");
	if (span.high - span.low >= BLOCK)
		rows = store_read_apart(
			reader,
			backward ? BLOCKS " ORDER BY last_id DESC" : BLOCKS " ORDER BY last_id",
			SQL_VALUES(SQL_NUMBER(span.low), SQL_NUMBER(span.high | (BLOCK - 1))));
	walk_blocks(&walk, rows);
	(void)sqlite3_reset(rows);
}
