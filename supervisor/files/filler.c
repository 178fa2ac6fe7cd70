#include "supervisor/files/filler.h"

#include "supervisor/files/relay.h"
#include "supervisor/files/tree.h"

#include <fcntl.h>
#include <stdatomic.h>

#define SMALL_FILE (32 * KIB)
#define FILES_PER_BLOCK 32

/* A block holds a series of these, each followed by its path and its content. */
struct order {
	int fd;
	size_t path_size, size;
	struct timespec mtime;
};

struct filler {
	struct relay *relay;
	size_t in_block;
	atomic_bool failed;
	struct error error;
};

/* It never fails the relay, which would stop with files still open. */
static int fill_block(void *context, struct block *block, struct error *err)
{
	struct filler *filler = context;
	struct order order;

	(void)err;
	for (size_t at = 0; at < block->size; at += sizeof order + order.path_size + order.size) {
		struct files_entry entry = { .path = (char *)block->data + at + sizeof order };
		struct content content = { .fd = -1 };

		memcpy(&order, block->data + at, sizeof order);
		entry.size = order.size;
		entry.mtime = order.mtime;
		content.put_back = (struct piece){ entry.path + order.path_size, order.size };
		if (!filler->failed && tree_fill(order.fd, &entry, &content, &filler->error) < 0)
			filler->failed = true;
		close_owned(&order.fd);
	}
	block->size = 0;
	return 0;
}

struct filler *filler_new(int any_fd)
{
	/* Once threads share the table of descriptors, each growth of it takes milliseconds. */
	int highest = fcntl(any_fd, F_DUPFD_CLOEXEC, RELAY_BLOCKS * FILES_PER_BLOCK + 32);
	struct filler *filler = calloc(1, sizeof *filler);

	close_owned(&highest);
	if (filler)
		filler->relay = relay_new(RELAY_WRITE_BEHIND, fill_block, filler);
	if (filler && filler->relay)
		return filler;
	free(filler);
	return NULL;
}

static int check(struct filler *filler, struct error *err)
{
	if (!filler->failed)
		return 0;
	*err = filler->error;
	return -1;
}

static int gather(struct content *content, uint8_t *bytes, size_t size, struct error *err)
{
	struct piece piece;
	int more;

	memset(bytes, 0, size); /* For holes. */
	while ((more = content_next(content, &piece, err)) > 0)
		memcpy(bytes + piece.offset, piece.data, piece.size);
	return more;
}

int filler_add(struct filler *filler, int *fd, const struct files_entry *entry,
	       struct content *content, struct error *err)
{
	struct order order = { *fd, strlen(entry->path) + 1, entry->size, entry->mtime };
	size_t needed = sizeof order + order.path_size + order.size;
	struct block *block = relay_block(filler->relay);
	uint8_t *next;

	if (entry->size > SMALL_FILE)
		return tree_fill(*fd, entry, content, err);
	if (filler->in_block == FILES_PER_BLOCK || needed > BLOCK_CAPACITY - block->size) {
		if (relay_pass(filler->relay, err) < 0)
			return -1;
		block = relay_block(filler->relay);
		filler->in_block = 0;
	}
	next = mempcpy(block->data + block->size, &order, sizeof order);
	next = mempcpy(next, entry->path, order.path_size);
	if (gather(content, next, order.size, err) < 0)
		return -1;
	(void)take_fd(fd);
	block->size += needed;
	filler->in_block++;
	return check(filler, err);
}

int filler_finish(struct filler *filler, struct error *err)
{
	int result = relay_pass(filler->relay, err) < 0 || relay_drain(filler->relay, err) < 0
			     ? -1
			     : check(filler, err);

	relay_free(filler->relay);
	free(filler);
	return result;
}
