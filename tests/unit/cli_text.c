/* What the command line reads, and the JSON that it writes. */
#include "common/clock.h"
#include "proto/api.pb-c.h"
#include "supervisor/cli/values.h"
#include "supervisor/json.h"

#include <inttypes.h>
#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

#define REFUSED 0
#define SECOND UINT64_C(1000000000)
#define NEW_YEAR (1798761600 * SECOND) /* 2027-01-01T00:00:00Z */

static void values_as_people_write_them(void **state)
{
	static const struct {
		const struct value_kind *kind;
		const char *text;
		uint64_t value;
	} rows[] = {
		{ &value_time, "2027-01-01", NEW_YEAR },
		{ &value_time, "2027-01-01T00:00:01Z", NEW_YEAR + SECOND },
		{ &value_time, "2027-01-01t00:00:00.25z", NEW_YEAR + SECOND / 4 },
		{ &value_time, "2027-01-01 05:30:00+05:30", NEW_YEAR },
		{ &value_time, "2026-12-31T16:00:00.0000000019-08:00", NEW_YEAR + 1 },
		{ &value_time, "1066-10-14", 1 },
		{ &value_time, "9999-12-31", (INT64_MAX / SECOND - 1) * SECOND },
		{ &value_time, "2027-01-01T00:00:00", REFUSED },
		{ &value_time, "2027-01-01T00:00:00Z!", REFUSED },
		{ &value_time, "2027-02-30", REFUSED },
		{ &value_time, "yesterday", REFUSED },
		{ &value_signal, "TERM", 15 },
		{ &value_signal, "sigint", 2 },
		{ &value_signal, "64", 64 },
		{ &value_signal, "65", REFUSED },
		{ &value_signal, "SIG", REFUSED },
		{ &value_port, "65535", 65535 },
		{ &value_port, "65536", REFUSED },
		{ &value_count, "-18446744073709551615", REFUSED },
		{ &value_count, "1x", REFUSED },
	};
	uint64_t value, before = (uint64_t)clock_ns(CLOCK_REALTIME);

	(void)state;
	for (size_t i = 0; i < ARRAY_LEN(rows); i++)
		if ((rows[i].kind->parse(rows[i].text, &value) ? value : REFUSED) != rows[i].value)
			fail_msg("'%s' gave %" PRIu64, rows[i].text, value);
	assert_true(value_time.parse("1m", &value));
	assert_in_range(value + 60 * SECOND, before, clock_ns(CLOCK_REALTIME));
}

static void check_json(const void *message, const char *expected)
{
	auto_free char *text = NULL;
	size_t size;
	FILE *out = open_memstream(&text, &size);

	json_print_message(out, message);
	assert_int_equal(fclose(out), 0);
	assert_string_equal(text, expected);
}

static void every_kind_of_field_has_its_json(void **state)
{
	Command command = COMMAND__INIT;
	FileEntry entry = FILE_ENTRY__INIT;
	NetworkRules rules = NETWORK_RULES__INIT;

	(void)state;
	command.id = UINT64_MAX;
	command.argv = (char *[]){ "a\"\n", "\xff" };
	command.n_argv = 2;
	command.background = true;
	check_json(&command,
		   "{\"id\": \"18446744073709551615\", "
		   "\"argv\": [\"a\\\"\\n\",\"\\ufffd\"], \"background\": true, "
		   "\"agent\": \"\", \"started\": null, \"exit\": null, \"app\": false, "
		   "\"pid\": 0, \"directory\": \"\", \"terminal\": false, \"takes_input\": false}");
	entry.type = FILE_ENTRY__TYPE__LINK;
	entry.size = 5 * GIB;
	entry.modified_ns = -1000000;
	entry.raw_path = (ProtobufCBinaryData){ 4, (uint8_t *)"ab\xff!" };
	check_json(&entry,
		   "{\"path\": \"\", \"name\": \"\", \"type\": \"link\", \"size\": 5368709120, "
		   "\"mode\": 0, \"modified\": \"1969-12-31T23:59:59.999Z\", "
		   "\"link_target\": \"\", \"sha256\": \"\", \"raw_path\": \"YWL/IQ==\"}");
	rules.host_ports = (uint32_t[]){ 80, 443 };
	rules.n_host_ports = 2;
	check_json(&rules, "{\"allow\": [], \"deny\": [], \"allow_cidrs\": [], \"deny_cidrs\": [], "
			   "\"host_ports\": [80,443], "
			   "\"except_cidrs\": []}");
}

static void only_the_chosen_member_of_a_oneof_is_written(void **state)
{
	Call call = CALL__INIT;

	(void)state;
	call.operation_case = CALL__OPERATION_STAT;
	call.stat = "f";
	check_json(&call,
		   "{\"tenant\": \"\", \"sandbox\": \"\", \"agent\": \"\", "
		   "\"descriptors\": false, \"token\": \"\", "
		   "\"signature\": null, \"user\": \"\", \"describe\": false, \"stat\": \"f\"}");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(values_as_people_write_them),
		cmocka_unit_test(every_kind_of_field_has_its_json),
		cmocka_unit_test(only_the_chosen_member_of_a_oneof_is_written),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
