#include "supervisor/image/list.h"

#include "common/text.h"
#include "supervisor/cli/table.h"
#include "supervisor/image/catalog.h"
#include "supervisor/json.h"

#include <inttypes.h>

static uint64_t size_of(const Image *image)
{
	uint64_t size = 0;

	for (size_t i = 0; i < image->n_layers; i++)
		size += image->layers[i]->size;
	return size;
}

static const char *state_of(const struct edition *edition)
{
	return edition->named ? "current" : "superseded";
}

static void print_json(const struct edition *edition)
{
	const Image *image = edition->image;
	struct json_object object = json_begin(stdout);
	char text[TIME_TEXT];

	json_add_string(&object, "id", edition->id);
	json_add_string(&object, "name", image->name);
	json_add_string(&object, "state", state_of(edition));
	json_add_key(&object, "in_use");
	(void)fputs(edition->user ? "true" : "false", stdout);
	json_add_key(&object, "size");
	(void)printf("%" PRIu64, size_of(image));
	json_add_key(&object, "layers");
	for (size_t i = 0; i < image->n_layers; i++) {
		(void)putchar(i ? ',' : '[');
		json_print_string(stdout, image->layers[i]->digest);
	}
	(void)putchar(']');
	json_add_string(&object, "digest", image->digest);
	json_add_string(&object, "created", json_format_time(image->created_ns, true, text));
	json_end(&object);
}

static void add_row(struct table *table, const struct edition *edition)
{
	table_cell(table, "%s", edition->image->name);
	table_cell(table, "%s", edition->id);
	table_size(table, size_of(edition->image));
	table_cell(table, "%zu", edition->image->n_layers);
	table_time(table, edition->image->created_ns);
	table_cell(table, "%s%s", state_of(edition), edition->user ? ", in use" : "");
	table_end_row(table);
}

/* Neither lock is held while printing, which a pager can hold up. */
static int load(const struct shelf *shelf, struct catalog *catalog, struct error *err)
{
	auto_close int lock = shelf_lock(shelf, err);
	auto_close int hold =
		lock < 0 || catalog_load(catalog, err) < 0 ? -1 : catalog_find_users(catalog, err);

	return hold < 0 ? -1 : 0;
}

int image_list(const struct shelf *shelf, bool as_json, struct error *err)
{
	auto_catalog struct catalog catalog = { 0 };
	auto_table struct table table = { 0 };
	size_t shown = 0;

	if (load(shelf, &catalog, err) < 0)
		return -1;
	if (catalog.unreadable)
		text_say("%s cannot be read", catalog.unreadable);
	for (size_t i = 0; i < catalog.count; i++) {
		const struct edition *edition = &catalog.editions[i];

		if (!edition->image || !(edition->named || edition->user))
			continue;
		if (as_json)
			(void)fputs(shown ? ",\n " : "[", stdout);
		else if (shown == 0)
			table_header(&table, "NAME ID SIZE LAYERS CREATED STATE");
		as_json ? print_json(edition) : add_row(&table, edition);
		shown++;
	}
	if (as_json)
		(void)puts(shown ? "]" : "[]");
	return table_print(&table, err);
}
