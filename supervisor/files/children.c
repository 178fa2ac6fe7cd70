#include "supervisor/files/children.h"

#include "common/fs.h"

#define OVERHEAD 32 /* A pointer to it, and what malloc() adds. */

void children_done(struct children *children)
{
	while (children->count > 0)
		free(children->items[--children->count]);
	free(children->items);
}

static int compare_children(const void *one, const void *other)
{
	return strcmp((*(struct child *const *)one)->name, (*(struct child *const *)other)->name);
}

int children_list(int dir, size_t max_memory, struct children *children)
{
	auto_closedir DIR *listing = fs_list(dir);
	size_t capacity = 0;

	if (!listing)
		return -1;
	for (struct dirent *found; (found = fs_next(listing));) {
		size_t size = strlen(found->d_name) + 1;
		struct child *child, **grown = children->items;

		children->memory += size + OVERHEAD;
		if (children->memory > max_memory) {
			errno = E2BIG;
			return -1;
		}
		if (children->count == capacity)
			grown = reallocarray(grown, capacity += capacity + 16, sizeof *grown);
		if (!grown)
			return -1;
		children->items = grown;
		child = malloc(sizeof *child + size);
		if (!child)
			return -1;
		child->type = found->d_type;
		memcpy(child->name, found->d_name, size);
		children->items[children->count++] = child;
	}
	if (errno != 0)
		return -1;
	if (children->count > 0)
		qsort(children->items, children->count, sizeof *children->items, compare_children);
	return 0;
}
