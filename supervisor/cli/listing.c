#include "supervisor/cli/listing.h"

struct listing listing_begin(const struct view *view, const struct arguments *arguments,
			     bool as_array)
{
	return (struct listing){ view, arguments_has(arguments, OPTION_JSON), as_array };
}

static void print_object(const struct view *view, const void *item)
{
	struct json_object object = json_begin(stdout);

	if (view->add_members)
		view->add_members(&object, item);
	else
		json_add_fields(&object, item);
	json_end(&object);
}

void listing_print_json(const struct view *view, const void *item)
{
	print_object(view, item);
	(void)putchar('\n');
}

void listing_add(struct listing *listing, const void *item)
{
	const struct view *view = listing->view;
	bool is_first = listing->count++ == 0;

	if (listing->json && listing->as_array) {
		(void)fputs(is_first ? "[" : ",\n ", stdout);
		print_object(view, item);
	} else if (listing->json) {
		listing_print_json(view, item);
	} else if (view->print_line) {
		view->print_line(item);
	} else {
		if (is_first)
			table_header(&listing->table, view->header);
		view->add_row(&listing->table, item);
		table_end_row(&listing->table);
	}
}

int listing_receive(struct listing *listing, struct dialogue *remote, struct error *err)
{
	const ProtobufCFieldDescriptor *field = protobuf_c_message_descriptor_get_field_by_name(
		&answer__descriptor, listing->view->field);

	while (!dialogue_ended(remote)) {
		const char *answer;

		if (dialogue_next(remote, err) < 0)
			return -1;
		answer = (const char *)remote->answer;
		for (size_t i = 0; i < *(const size_t *)(answer + field->quantifier_offset); i++)
			listing_add(listing, (*(void **const *)(answer + field->offset))[i]);
		if (cli_flush(err) < 0)
			return -1;
	}
	return 0;
}

int listing_end(struct listing *listing, struct error *err)
{
	if (listing->json && listing->as_array)
		(void)puts(listing->count ? "]" : "[]");
	return !listing->json && listing->view->add_row ? table_print(&listing->table, err) : 0;
}

void listing_done(struct listing *listing)
{
	table_done(&listing->table);
}

int listing_show(const struct view *view, const struct arguments *arguments, const Call *call,
		 struct error *err)
{
	auto_listing struct listing listing = listing_begin(view, arguments, true);
	auto_dialogue struct dialogue remote = REMOTE_INIT;

	if (dialogue_start(&remote, call, NULL, err) < 0 ||
	    listing_receive(&listing, &remote, err) < 0)
		return -1;
	return listing_end(&listing, err);
}
