#include "policy/compiler/arena.h"

#include "common/text.h"

#include <stdarg.h>

struct arena_block {
	struct arena_block *previous;
	max_align_t data[];
};

void arena_done(struct arena *arena)
{
	while (arena->last) {
		struct arena_block *block = arena->last;

		arena->last = block->previous;
		free(block);
	}
}

void arena_exhausted(void)
{
	text_say("internal: out of memory");
	exit(1);
}

/* One allocation each, so that sanitizers see every bound. */
void *arena_alloc(struct arena *arena, size_t size)
{
	struct arena_block *block = calloc(1, sizeof *block + size);

	if (!block)
		arena_exhausted();
	block->previous = arena->last;
	arena->last = block;
	return block->data;
}

char *arena_printf(struct arena *arena, const char *format, ...)
{
	auto_free char *text = NULL;
	va_list args;
	int length;

	va_start(args, format);
	length = vasprintf(&text, format, args);
	va_end(args);
	if (length < 0)
		arena_exhausted();
	return memcpy(arena_alloc(arena, (size_t)length + 1), text, (size_t)length);
}

/* The capacity is the next power of two, so it need not be stored. */
void *arena_grow(struct arena *arena, void *array, size_t count, size_t item_size)
{
	if (count == 0)
		return arena_alloc(arena, item_size);
	if (count & (count - 1))
		return array;
	return memcpy(arena_alloc(arena, 2 * count * item_size), array, count * item_size);
}
