#include "launcher/init/backlog.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <sys/param.h>

#include <cmocka.h>

#define auto_backlog __attribute__((cleanup(backlog_done)))

/* Each byte tells its own offset, and in its lowest bit its stream. */
static uint8_t byte_at(uint64_t offset, bool is_error)
{
	return (uint8_t)(offset % 127 * 2 + is_error);
}

static void add(struct backlog *backlog, size_t size, bool is_error)
{
	while (size > 0) {
		size_t count = MIN(size, backlog_room(backlog, BACKLOG_KEEP_NONE));

		for (size_t i = 0; i < count; i++)
			backlog_next(backlog)[i] = byte_at(backlog->end + i, is_error);
		backlog_add(backlog, count, is_error);
		size -= count;
	}
}

static void the_last_bytes_come_back_with_their_streams(void **state)
{
	static const size_t sizes[] = { 1, 63, 64, 65, 2, 128, 40000, 1, 1, 4097, 70001 };
	auto_backlog struct backlog backlog = { 0 };
	uint64_t offset = 0;
	Output piece;

	(void)state;
	assert_int_equal(backlog_open(&backlog), 0);
	for (size_t i = 0; backlog.end < 3 * BACKLOG_SIZE; i++)
		add(&backlog, sizes[i % ARRAY_LEN(sizes)], i % 2);
	while (backlog_piece(&backlog, offset, UINT64_MAX, &piece)) {
		assert_int_equal(piece.offset, offset ? offset : backlog.end - BACKLOG_SIZE);
		assert_in_range(piece.data.len, 1, BACKLOG_PIECE);
		for (size_t i = 0; i < piece.data.len; i++)
			assert_int_equal(piece.data.data[i],
					 byte_at(piece.offset + i, piece.is_error));
		offset = piece.offset + piece.data.len;
	}
	assert_int_equal(offset, backlog.end);
}

static void a_piece_stays_between_its_offsets(void **state)
{
	auto_backlog struct backlog backlog = { 0 };
	Output piece;

	(void)state;
	assert_false(backlog_piece(&backlog, 0, UINT64_MAX, &piece));
	assert_int_equal(backlog_open(&backlog), 0);
	add(&backlog, 200, true);
	assert_true(backlog_piece(&backlog, 3, 190, &piece));
	assert_int_equal(piece.data.len, 187);
	assert_false(backlog_piece(&backlog, 200, UINT64_MAX, &piece));
	assert_false(backlog_piece(&backlog, UINT64_MAX, UINT64_MAX, &piece));
	add(&backlog, BACKLOG_SIZE, false);
	assert_false(backlog_piece(&backlog, 0, 200, &piece));
}

static void what_is_to_be_kept_leaves_no_room(void **state)
{
	auto_backlog struct backlog backlog = { 0 };

	(void)state;
	assert_int_equal(backlog_open(&backlog), 0);
	add(&backlog, BACKLOG_SIZE + 10, false);
	assert_int_equal(backlog_room(&backlog, 0), 0);
	assert_int_equal(backlog_room(&backlog, 10), 0);
	assert_int_equal(backlog_room(&backlog, 17), 7);
	assert_int_equal(backlog_room(&backlog, backlog.end), BACKLOG_SIZE - 10);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(the_last_bytes_come_back_with_their_streams),
		cmocka_unit_test(a_piece_stays_between_its_offsets),
		cmocka_unit_test(what_is_to_be_kept_leaves_no_room),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
