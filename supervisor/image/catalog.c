#include "supervisor/image/catalog.h"

#include "common/paths.h"
#include "policy/compiler/holdings.h"
#include "policy/stored.h"
#include "proto/frame.h"

static Image *read_image(int fd)
{
	Image *image = holdings_read(fd, &image__descriptor);

	if (image && (image->version != IMAGE_VERSION || image->n_layers == 0))
		frame_message_free(&image);
	return image;
}

static struct edition *find(const struct catalog *catalog, const char *id)
{
	for (size_t i = 0; i < catalog->count; i++)
		if (streq(catalog->editions[i].id, id))
			return &catalog->editions[i];
	return NULL;
}

static int add_id(void *context, const struct held_file *file, struct error *err)
{
	struct catalog *catalog = context;
	struct edition edition = { arena_printf(&catalog->arena, "%s", file->name),
				   read_image(file->fd) };

	(void)err;
	arena_push(&catalog->arena, catalog->editions, catalog->count, edition);
	return 0;
}

/* Not by the count of links, which a restored backup may have lost. */
static int add_name(void *context, const struct held_file *file, struct error *err)
{
	struct catalog *catalog = context;
	auto_message Image *image = read_image(file->fd);
	struct edition *edition = image ? find(catalog, image->id) : NULL;

	(void)err;
	if (edition && edition->image)
		edition->named = true;
	else
		catalog->unreadable = arena_printf(&catalog->arena, "the image '%s'", file->name);
	return 0;
}

static int compare(const void *one, const void *other)
{
	const Image *a = ((const struct edition *)one)->image;
	const Image *b = ((const struct edition *)other)->image;
	int order = a && b ? strcmp(a->name, b->name) : !a - !b;

	if (order != 0 || !a || !b)
		return order;
	return (a->created_ns < b->created_ns) - (a->created_ns > b->created_ns);
}

int catalog_load(struct catalog *catalog, struct error *err)
{
	if (holdings_visit_files(IMAGE_IDS_DIR, add_id, catalog, err) < 0)
		return -1;
	arena_push(&catalog->arena, catalog->editions, catalog->count, (struct edition){ 0 });
	qsort(catalog->editions, --catalog->count, sizeof *catalog->editions, compare);
	return holdings_visit_files(IMAGE_NAMES_DIR, add_name, catalog, err);
}

static void pin(struct catalog *catalog, const char *image, const char *kind, const char *id,
		const char *tenant)
{
	struct edition *edition = find(catalog, image);

	if (edition)
		edition->pinned = true;
	if (edition && kind && !edition->user)
		edition->user =
			arena_printf(&catalog->arena, "%s %s of the tenant %s", kind, id, tenant);
}

static int add_record(void *context, const Record *record, enum standing standing,
		      struct error *err)
{
	struct catalog *catalog = context;

	(void)err;
	if (!record)
		catalog->unreadable = "a sandbox's record";
	else if (standing != STANDING_OVER)
		pin(catalog, record->image, standing == STANDING_CLAIMED ? "sandbox" : NULL,
		    record->id, record->tenant);
	return 0;
}

static int add_snapshot(void *context, const struct held_file *file, struct error *err)
{
	struct catalog *catalog = context;
	auto_message Stored *stored = NULL;
	struct stored_footer footer;

	(void)err;
	if (!starts_with(file->name, "snapshot."))
		return 0;
	stored = stored_read(file->fd, &footer);
	if (stored)
		pin(catalog, stored->image, "snapshot", stored->id, file->folder);
	else
		catalog->unreadable = arena_printf(&catalog->arena, STORED_DIR "/%s/%s",
						   file->folder, file->name);
	return 0;
}

/* Records come first: a snapshot that is being made appears before its sandbox's record can go. */
int catalog_find_users(struct catalog *catalog, struct error *err)
{
	auto_close int hold = holdings_hold(err);

	if (hold < 0 || holdings_visit_records(add_record, catalog, err) < 0 ||
	    holdings_visit_tenants(STORED_DIR, add_snapshot, catalog, err) < 0)
		return -1;
	return take_fd(&hold);
}

void catalog_done(struct catalog *catalog)
{
	while (catalog->count > 0)
		frame_message_free(&catalog->editions[--catalog->count].image);
	arena_done(&catalog->arena);
}
