/*
 * Clients keep addresses long past their TTL, so a pin has none: it lasts until MAX_PINS newer ones
 * push it out. The table is in memory that the keeper holds, so it outlives a broker.
 */
#include "supervisor/egress/broker.h"

#include <stdatomic.h>
#include <sys/mman.h>

#define MAX_PINS 16384

/* The addresses lie together, so that a search reads nothing else. Untouched pages cost nothing. */
static struct table {
	size_t added;
	struct address addresses[MAX_PINS];
	char names[MAX_PINS][NAME_SIZE];
} * table;

int pins_open(int memory)
{
	if (ftruncate(memory, sizeof *table) < 0)
		return -1;
	table = mmap(NULL, sizeof *table, PROT_READ | PROT_WRITE, MAP_SHARED, memory, 0);
	return table == MAP_FAILED ? -1 : 0;
}

/* The oldest place is left out: a broker may have been killed while it wrote there. */
const char *pins_next(const struct address *address, size_t *cursor)
{
	while (*cursor < table->added && *cursor < MAX_PINS - 1) {
		size_t at = (table->added - ++*cursor) % MAX_PINS;

		if (memcmp(&table->addresses[at], address, sizeof *address) == 0)
			return table->names[at];
	}
	return NULL;
}

/* How many pins ago it was added, or 0. */
static size_t age(const struct address *address, const char *name)
{
	size_t cursor = 0;

	for (const char *pinned; (pinned = pins_next(address, &cursor));)
		if (streq(pinned, name))
			return cursor;
	return 0;
}

bool pins_has(const struct address *address, const char *name)
{
	return age(address, name) > 0;
}

void pins_add(const struct address *address, const char *name)
{
	size_t at = table->added % MAX_PINS, found = age(address, name);

	if (found > 0 && found < MAX_PINS / 2)
		return;
	table->addresses[at] = *address;
	memcpy(table->names[at], name, strlen(name) + 1);
	atomic_signal_fence(memory_order_release);
	table->added++;
}
