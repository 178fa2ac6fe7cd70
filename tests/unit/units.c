#include "policy/units.h"

#include <inttypes.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdio.h>

#include <cmocka.h>

#define REFUSED UINT64_MAX

struct row {
	const char *text;
	uint64_t value;
};

static void check_rows(bool (*parse)(const char *, uint64_t *), const struct row *rows,
		       size_t count)
{
	for (size_t i = 0; i < count; i++) {
		uint64_t value = 0;

		if ((parse(rows[i].text, &value) ? value : REFUSED) != rows[i].value)
			fail_msg("'%s' gave %" PRIu64, rows[i].text, value);
	}
}

static void sizes_as_people_write_them(void **state)
{
	static const struct row rows[] = {
		{ "0", 0 },
		{ "4096", 4096 },
		{ "7B", 7 },
		{ "1k", 1000 },
		{ "1KiB", KIB },
		{ "512MiB", 512 * MIB },
		{ "512Mi", 512 * MIB },
		{ "512mib", 512 * MIB },
		{ "512M", 512000000 },
		{ "512mb", 512000000 },
		{ "1.5 GB", 1500000000 },
		{ " 1.5GiB ", 1536 * MIB },
		{ ".5Gi", 512 * MIB },
		{ "2TiB", 2048 * GIB },
		{ "010", 10 },
		{ "1048576TiB", GIB * GIB },
		{ "1048577TiB", REFUSED },
		{ "18446744073709551617", REFUSED },
		{ "9999999999999999999TiB", REFUSED },
		{ "", REFUSED },
		{ "MiB", REFUSED },
		{ ".", REFUSED },
		{ "-1", REFUSED },
		{ "1.5", REFUSED },
		{ "2.000", REFUSED },
		{ "1,5GiB", REFUSED },
		{ "1.2.3M", REFUSED },
		{ "1e3", REFUSED },
		{ "0x10", REFUSED },
		{ "1 000", REFUSED },
		{ "1GiG", REFUSED },
		{ "1G 1M", REFUSED },
	};

	(void)state;
	check_rows(units_parse_size, rows, ARRAY_LEN(rows));
}

static void durations_as_people_write_them(void **state)
{
	static const struct row rows[] = {
		{ "0", 0 },
		{ "90", 90000 },
		{ "0.25", 250 },
		{ "90s", 90000 },
		{ "5m", 300000 },
		{ "5 MIN", 300000 },
		{ "500ms", 500 },
		{ "1h30m", 5400000 },
		{ "1h 30m", 5400000 },
		{ "1.5h", 5400000 },
		{ "2d", 172800000 },
		{ "1m1s1ms", 61001 },
		{ "36500d", 3153600000000 },
		{ "36500d1s", REFUSED },
		{ "", REFUSED },
		{ "h", REFUSED },
		{ "1h30", REFUSED },
		{ "30 1ms", REFUSED },
		{ "30m1h", REFUSED },
		{ "1m1m", REFUSED },
		{ "-5s", REFUSED },
		{ "1:30", REFUSED },
		{ "1w", REFUSED },
	};

	(void)state;
	check_rows(units_parse_duration, rows, ARRAY_LEN(rows));
}

static void formats(void **state)
{
	char text[UNITS_TEXT];

	(void)state;
	assert_string_equal(units_format_size(0, text), "0 B");
	assert_string_equal(units_format_size(1023, text), "1023 B");
	assert_string_equal(units_format_size(16 * MIB, text), "16 MiB");
	assert_string_equal(units_format_size(1536 * MIB, text), "1.5 GiB");
	assert_string_equal(units_format_size(UINT64_MAX, text), "16777216.0 TiB");
	assert_string_equal(units_format_duration(0, text), "0s");
	assert_string_equal(units_format_duration(5400000, text), "1h30m");
	assert_string_equal(units_format_duration(UINT64_MAX, text), "213503982334d14h25m51s615ms");
}

static void what_is_formatted_reads_back(void **state)
{
	unsigned short seed[3] = { 1, 2, 3 };

	(void)state;
	for (int i = 0; i < 20000; i++) {
		uint64_t bits = (uint64_t)nrand48(seed) << 10 ^ (uint64_t)nrand48(seed);
		uint64_t value = bits >> nrand48(seed) % 41, back = 0;
		char text[UNITS_TEXT];

		assert_true(units_parse_duration(units_format_duration(value, text), &back));
		assert_int_equal(back, value);
		assert_true(units_parse_size(units_format_size(value, text), &back));
		assert_in_range(back, value - value / 20 - (value > 0), value + value / 20 + 1);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(sizes_as_people_write_them),
		cmocka_unit_test(durations_as_people_write_them),
		cmocka_unit_test(formats),
		cmocka_unit_test(what_is_formatted_reads_back),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
