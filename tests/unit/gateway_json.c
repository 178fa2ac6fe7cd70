/* JSON into messages, a command's output out of them, and the API's small parsers. */
#include "supervisor/gateway/api/form.h"
#include "supervisor/gateway/api/page.h"
#include "supervisor/gateway/output.h"

#include <setjmp.h>
#include <stdarg.h>
#include <sys/param.h>

#include <cmocka.h>

#define ROUNDS 2000

static unsigned seed = 1;

static size_t below(size_t bound)
{
	return (size_t)rand_r(&seed) % bound;
}

static void *decode_text(const ProtobufCMessageDescriptor *type, const char *text, size_t size,
			 struct error *err)
{
	auto_json json_t *value = decode_parse(text, size, err);

	return value ? decode_message(type, value, err) : NULL;
}

static json_t *printed(const struct output *output)
{
	auto_free char *text = NULL;
	struct error err;
	size_t size;
	FILE *out = open_memstream(&text, &size);

	output_print(out, output);
	assert_int_equal(fclose(out), 0);
	return decode_parse(text, size, &err);
}

static void what_is_written_can_be_read(void **state)
{
	static const char given[] =
		"{\"id\": \"12\", \"time\": \"2027-01-31T09:00:00.250Z\", \"uid\": 4294967295, "
		"\"arguments\": [\"a\", \"\\u20ac\"], \"size\": 5.0, \"usage\": {\"disk\": 7}}";
	struct error err;
	auto_message AuditRecord *record =
		decode_text(&audit_record__descriptor, given, strlen(given), &err);
	auto_message AuditRecord *again = NULL;
	auto_free char *text = NULL;
	size_t size;
	FILE *out = open_memstream(&text, &size);

	(void)state;
	json_print_message(out, &record->base);
	assert_int_equal(fclose(out), 0);
	again = decode_text(&audit_record__descriptor, text, size, &err);
	assert_non_null(again);
	assert_true(again->id == 12 && again->time_ns == INT64_C(1801386000250000000) &&
		    again->uid == UINT32_MAX && again->size == 5 && again->usage->disk == 7);
	assert_int_equal(again->n_arguments, 2);
	assert_string_equal(again->arguments[1], "€");
}

static void a_refusal_names_its_field(void **state)
{
	static const char *const rows[][2] = {
		{ "{\"files\": [{}, {\"name\": 1}]}", "`files[1].name` is not a field here" },
		{ "{\"files\": [null]}", "`files[0]` must be an object" },
		{ "{\"limit\": 4294967296}", "`limit` must be a whole number" },
		{ "{\"limit\": 1.5}", "`limit` must be a whole number" },
		{ "{\"limit\": \"1\"}", "`limit` must be a whole number" },
		{ "{\"link\": \"true\"}", "`link` must be true or false" },
		{ "{\"stdin_base64\": \"YQ\"}", "`stdin_base64` must be base64" },
		{ "{\"stdin\": \"\", \"stdin_base64\": \"\"}", "cannot go with `stdin`" },
		{ "{\"env\": [\"A=B\"]}", "`env` must be an object" },
		{ "{\"env\": {\"A\": \"\\u0000\"}}", "`env.A` cannot hold a NUL" },
		{ "{\"format\": \"rar\"}", "default, tar, tar.gz, tar.zst, zip" },
		{ "{\"path\": \"\\ud800\"}", "not valid JSON" },
		{ "{\"path\": secret}", "invalid token, at line 1" },
		{ "7", "give a JSON object" },
	};

	(void)state;
	for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
		struct error err;

		assert_null(decode_text(&http_options__descriptor, rows[i][0], strlen(rows[i][0]),
					&err));
		if (!strstr(err.message, rows[i][1]))
			fail_msg("%s gave: %s", rows[i][0], err.message);
	}
}

static void a_long_string_is_not_charged_as_many_values(void **state)
{
	char text[8192] = "[\"";

	(void)state;
	memset(text + 2, ',', sizeof text - 2);
	assert_in_range(decode_memory(text, sizeof text), 4 * sizeof text, 5 * sizeof text);
	assert_true(decode_memory(text + 2, sizeof text - 2) > 256 * sizeof text);
}

/* A mix of whole characters, broken ones and those that need escapes. */
static size_t make_text(char *text, size_t room)
{
	static const char *const pieces[] = { "a", "é", "€", "😀", "\xe2\x82", "\x80", "\n", "" };
	size_t size = 0;

	for (size_t wanted = below(room - 4); size < wanted;) {
		const char *piece = pieces[below(ARRAY_LEN(pieces))];

		(void)stpcpy(text + size, piece);
		size += MAX(strlen(piece), 1);
	}
	return size;
}

static void output_does_not_depend_on_its_pieces(void **state)
{
	(void)state;
	for (int round = 0; round < ROUNDS; round++) {
		auto_output struct output kept = { 8 + below(60) }, whole = { 1000 };
		auto_free char *streamed = NULL;
		auto_json json_t *expected = NULL;
		struct output_carry carry = { 0 };
		size_t streamed_size, expected_size, at = 0;
		FILE *out = open_memstream(&streamed, &streamed_size);
		char text[200];
		const size_t size = make_text(text, sizeof text);
		struct error err;

		for (size_t done = 0, n = 1; n > 0; done += n) {
			n = 1 + below(round % 2 ? 3 : 90);
			n = MIN(n, size - done);
			assert_int_equal(output_add(&kept, text + done, n, &err), 0);
			output_print_piece(out, &carry, text + done, n);
		}
		assert_int_equal(fclose(out), 0);
		output_finish(&kept, round % 3);
		assert_true(kept.size <= kept.limit && kept.size + kept.cut == size);
		assert_true(kept.size + (round % 3 ? 6 : 0) >= MIN(size, kept.limit));
		assert_true(size == 0 ||
			    (memcmp(kept.data, text, kept.cut_at) == 0 &&
			     memcmp(kept.data + kept.cut_at, text + kept.cut_at + kept.cut,
				    kept.size - kept.cut_at) == 0));
		assert_int_equal(output_add(&whole, text, size, &err), 0);
		expected = printed(&whole);
		expected_size = json_string_length(expected);
		for (char *piece = streamed, *end; *piece; piece = end) {
			auto_json json_t *string = NULL;

			end = strchr(piece + 1, '"') + 1;
			string = decode_parse(piece, (size_t)(end - piece), &err);
			assert_true(at + json_string_length(string) <= expected_size);
			assert_memory_equal(json_string_value(string),
					    json_string_value(expected) + at,
					    json_string_length(string));
			at += json_string_length(string);
		}
		assert_int_equal(at, expected_size);
	}
}

/* Adds 50 commands in any order, of which a few are large. Returns the next cursor. */
static char *read_page(const char *cursor, uint32_t limit, uint64_t *last_id)
{
	static char large[PAGE_MAX_SIZE / 2];
	auto_page struct page page = { 0 };
	auto_free char *text = NULL;
	auto_json json_t *json = NULL;
	const char *next;
	struct error err;
	size_t size;
	FILE *out = open_memstream(&text, &size);

	memset(large, 'x', sizeof large - 1);
	assert_int_equal(page_start(&page, limit, cursor, &err), 0);
	for (size_t i = 0, start = below(50); i < 50; i++) {
		Command command = COMMAND__INIT;

		command.id = 1 + (start + 7 * i) % 50;
		command.agent = command.id % 20 == 0 ? large : "";
		assert_int_equal(page_add(&page, &command.base, &err), 0);
		assert_true(page.count <= limit && page.size <= PAGE_MAX_SIZE);
	}
	assert_int_equal(page_print(out, &page, &err), 0);
	assert_int_equal(fclose(out), 0);
	json = decode_parse(text, size, &err);
	for (size_t i = 0; i < page.count; i++) {
		json_t *item = json_array_get(json_object_get(json, "items"), i);

		assert_int_equal(strtoull(json_string_value(json_object_get(item, "id")), NULL, 10),
				 ++*last_id);
	}
	next = json_string_value(json_object_get(json, "next"));
	return next ? strdup(next) : NULL;
}

static void pages_hold_each_item_once(void **state)
{
	(void)state;
	for (uint32_t limit = 25; limit <= 50; limit += 25) {
		uint64_t last_id = 0;

		for (char *cursor = strdup(""), *next; cursor; free(cursor), cursor = next)
			next = read_page(cursor, limit, &last_id);
		assert_int_equal(last_id, 50);
	}
}

static ssize_t read_a_little(void *context, const char **ret_piece, struct error *err)
{
	ProtobufCBinaryData *rest = context;
	size_t size = 1 + below(9);

	(void)err;
	size = MIN(size, rest->len);
	*ret_piece = (const char *)rest->data;
	*rest = (ProtobufCBinaryData){ rest->len - size, rest->data + size };
	return (ssize_t)size;
}

static void a_form_cut_anywhere_gives_no_partial_part(void **state)
{
	static const char body[] =
		"ignored\r\n--b c\r\ncontent-disposition: form-data; name=one\r\n\r\n\r\n--b\r\r\n"
		"--b c\r\nContent-Type: x; name=no\r\n"
		"Content-Disposition: form-data; name=\"t;filename=\"; filename=\"%22\\\"\r\n\r\n\r\n"
		"--b c--";
	static const char whole[] = "one  \r\n--b\r|t;filename= \"\\ |";

	(void)state;
	for (size_t size = 0; size < sizeof body; size++) {
		ProtobufCBinaryData rest = { size, (uint8_t *)body };
		char seen[sizeof body] = "", *end = seen, *last_whole = seen;
		struct error err;
		auto_free struct form *form =
			form_open("Multipart/Form-Data; a=b; boundary=\"b c\"",
				  (struct api_source){ read_a_little, &rest }, &err);
		const char *piece;
		ssize_t n;

		while ((n = form_next(form, &err)) > 0) {
			end += sprintf(end, "%s %s ", form->name, form->filename);
			while ((n = form_read(form, &piece, &err)) > 0)
				end = mempcpy(end, piece, (size_t)n);
			if (n == 0)
				last_whole = end = stpcpy(end, "|");
		}
		assert_int_equal(n, size == strlen(body) ? 0 : -1);
		assert_true(n < 0 || last_whole == seen + strlen(whole));
		assert_memory_equal(seen, whole, (size_t)(last_whole - seen));
	}
}

/* The table's words are looked up when a request comes. */
static void every_route_names_fields_that_exist(void **state)
{
	(void)state;
	for (const struct api_route *route = api_routes; route < api_routes + api_route_count;
	     route++) {
		const ProtobufCMessageDescriptor *types[API_PARTS];
		char text[API_FIELDS_TEXT], *rest = text;
		size_t part;

		for ((void)api_list_fields(route, text); rest && *rest;)
			assert_non_null(api_find_field(route, strsep(&rest, " "), &part));
		assert_true(!route->answer || api_answer_field(route));
		api_part_types(route, types);
		for (size_t i = 0; i < API_PARTS; i++)
			assert_true(!types[i] || types[i]->n_fields <= 64);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(what_is_written_can_be_read),
		cmocka_unit_test(a_refusal_names_its_field),
		cmocka_unit_test(a_long_string_is_not_charged_as_many_values),
		cmocka_unit_test(output_does_not_depend_on_its_pieces),
		cmocka_unit_test(pages_hold_each_item_once),
		cmocka_unit_test(a_form_cut_anywhere_gives_no_partial_part),
		cmocka_unit_test(every_route_names_fields_that_exist),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
