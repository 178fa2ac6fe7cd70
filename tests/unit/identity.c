/* Who counts as an approval's asker, and who is calling on a connection from the gateway. */
#include "supervisor/daemon/identity.h"

#undef fail /* cmocka has its own. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <sys/socket.h>

#include <cmocka.h>

#define ALICE 1000
#define BOB 1001

#define USER(uid) (&(struct call){ .client = &(struct client){ .caller = { uid } } })
#define BEARER(token_) (&(struct call){ .client = &(struct client){ 0 }, .token = (token_) })
#define TOKEN(id_, role_, uid_, maker_)                                                  \
	(&(struct token){ .stored = &(StoredToken){ .uid = (uid_), .sign_in_id = "" },   \
			  .view = &(Token){ .id = (id_), .role = TOKEN__ROLE__##role_ }, \
			  .maker = (maker_) })

static bool same(const struct call *decider, const struct call *asker)
{
	const struct identity identity = identity_of(asker);

	return identity_is_asker(decider, &identity);
}

static void an_asker_is_also_all_that_it_made(void **state)
{
	struct token *first = TOKEN("first", ADMIN, ALICE, NULL);
	struct token *second = TOKEN("second", ADMIN, ALICE, first);
	struct token *third = TOKEN("third", APPROVER, ALICE, second);

	(void)state;
	assert_true(same(USER(ALICE), USER(ALICE)));
	assert_true(same(BEARER(third), USER(ALICE)));
	assert_true(same(BEARER(first), BEARER(first)));
	assert_true(same(BEARER(third), BEARER(first)));
	assert_false(same(USER(BOB), USER(ALICE)));
	assert_false(same(BEARER(third), USER(BOB)));
	assert_false(same(USER(ALICE), BEARER(first)));
	assert_false(same(BEARER(first), BEARER(second)));
	assert_false(same(BEARER(TOKEN("beside", APPROVER, ALICE, NULL)), BEARER(first)));
}

static void roots_tokens_are_not_root(void **state)
{
	(void)state;
	assert_true(same(USER(0), USER(0)));
	assert_false(same(BEARER(TOKEN("roots", APPROVER, 0, NULL)), USER(0)));
}

static void a_link_is_its_maker(void **state)
{
	struct token *admin = TOKEN("admin", ADMIN, ALICE, NULL);

	(void)state;
	assert_true(same(BEARER(admin), BEARER(TOKEN("link", LINK, ALICE, admin))));
	assert_true(same(USER(ALICE), BEARER(TOKEN("link", LINK, ALICE, NULL))));
	assert_false(same(USER(ALICE), BEARER(TOKEN("link", LINK, ALICE, admin))));
}

static void an_adopted_connection_has_no_user(void **state)
{
	auto_message Answer *answer = NULL;
	Nothing nothing = NOTHING__INIT;
	Call call = CALL__INIT;
	int ends[2];

	(void)state;
	call.operation_case = CALL__OPERATION_WHOAMI;
	call.whoami = &nothing;
	fiber_loop = event_base_new();
	assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends), 0);
	assert_int_equal(frame_send(ends[0], &call.base, NULL, NO_DEADLINE), 0);
	assert_int_equal(shutdown(ends[0], SHUT_WR), 0);
	client_adopt(ends[1]);
	assert_int_equal(event_base_dispatch(fiber_loop), 1);
	answer = frame_receive(ends[0], &answer__descriptor, KIB, NULL, NO_DEADLINE);
	assert_string_equal(answer && answer->failure ? answer->failure->code : "",
			    "unauthenticated");
	close_owned(&ends[0]);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(an_asker_is_also_all_that_it_made),
		cmocka_unit_test(roots_tokens_are_not_root),
		cmocka_unit_test(a_link_is_its_maker),
		cmocka_unit_test(an_adopted_connection_has_no_user),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
