/* The launcher's check of buckets in a tenant's own template, which no compiler has seen. */
#include "policy/grants.h"

#undef fail /* cmocka has its own. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdio.h>

#include <cmocka.h>

#define NEW(Type, type, ...) \
	(&(Type){ .base = PROTOBUF_C_MESSAGE_INIT(&type##__descriptor), __VA_ARGS__ })
#define ONE(field, item) .field = (__typeof__(item)[]){ item }, .n_##field = 1
#define BUCKET(credential_, name_, prefix_, target_)                                           \
	NEW(Bucket, bucket, .credential = (credential_), .name = (name_), .prefix = (prefix_), \
	    .target = (target_))

static const Policy *policy = NEW(Policy, policy, ONE(specs, NEW(Spec, spec, .name = "s")),
				  ONE(host_folders, NEW(Folder, folder, .name = "f")),
				  ONE(environments, NEW(Environment, environment, .name = "e",
							.home = "/home/u", .workdir = "/work")));

/* The message, or "" if the template passes. It also mounts a folder at /data/models. */
static const char *verdict_on(Bucket **buckets, size_t count)
{
	static struct error err;
	const Template *template =
		NEW(Template, template, .name = "t", .spec = "s", .environment = "e",
		    ONE(mounts, NEW(Mount, mount, .folder = "f", .target = "/data/models")),
		    .buckets = buckets, .n_buckets = count);

	if (grants_check_template(policy, &(struct grants){ "a" }, template, &err) == 0)
		return "";
	assert_int_equal(err.code, ERR_INVALID_ARGUMENT);
	return err.message;
}

static void each_field_is_checked(void **state)
{
	const struct {
		Bucket *bucket;
		const char *words;
	} rows[] = {
		{ BUCKET("../other/c", "b", "", "/b"), "mounts is malformed" },
		{ BUCKET("c", "-oallow_other", "", "/b"), "mounts is malformed" },
		{ BUCKET("c", "b", "../", "/b"), "mounts is malformed" },
		{ BUCKET("c", "b", "open", "/b"), "mounts is malformed" },
		{ BUCKET("c", "b", "", "/etc/b"), "reserved" },
		{ BUCKET("c", "b", "", "/work"), "the workspace or the home" },
		{ BUCKET("c", "b", "", "/data"), "overlaps" },
		{ BUCKET("c", "b", "", "/data/models/b"), "overlaps" },
		{ BUCKET("c", "b", "", "/work/in"), "overlaps" },
	};
	Bucket *buckets[] = { BUCKET("c", "b", "a/b/", "/work/in"), NULL };

	(void)state;
	assert_string_equal(verdict_on(buckets, 1), "");
	for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
		buckets[1] = rows[i].bucket;
		if (!strstr(verdict_on(buckets, 2), rows[i].words))
			fail_msg("row %zu gives '%s'", i, verdict_on(buckets, 2));
	}
}

static void buckets_are_counted(void **state)
{
	Bucket buckets[MAX_BUCKETS + 1], *list[MAX_BUCKETS + 1];
	char targets[MAX_BUCKETS + 1][8];

	(void)state;
	for (size_t i = 0; i <= MAX_BUCKETS; i++) {
		(void)snprintf(targets[i], sizeof targets[i], "/b%zu", i);
		buckets[i] = *BUCKET("c", "b", "", targets[i]);
		list[i] = &buckets[i];
	}
	assert_string_equal(verdict_on(list, MAX_BUCKETS), "");
	assert_non_null(strstr(verdict_on(list, MAX_BUCKETS + 1), "too long"));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(each_field_is_checked),
		cmocka_unit_test(buckets_are_counted),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
