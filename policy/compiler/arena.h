/* Memory that is freed all at once. The compiler is short-lived, so running out of it is fatal. */
#pragma once

#include "common/base.h"

struct arena {
	struct arena_block *last;
};

void arena_done(struct arena *arena);
#define auto_arena __attribute__((cleanup(arena_done)))

/* Zeroed, and never NULL. */
void *arena_alloc(struct arena *arena, size_t size) __attribute__((returns_nonnull));

char *arena_printf(struct arena *arena, const char *format, ...) printf_like(2, 3);

/* Adds to an array that started empty and has grown in no other way. */
#define arena_push(arena, array, count, item) \
	((array) = arena_grow(arena, array, count, sizeof *(array)), (array)[(count)++] = (item))
void *arena_grow(struct arena *arena, void *array, size_t count, size_t item_size);

_Noreturn void arena_exhausted(void);
