#include "supervisor/bucket/check.h"
#include "supervisor/bucket/sign.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdio.h>

#include <cmocka.h>

#define OBJECT " /bucket/p/f"
#define COPY(source) "PUT" OBJECT, "x-amz-copy-source: " source "\r\n"

struct row {
	const char *start, *headers;
	const char *target; /* As it is passed on, or NULL if it is refused. */
};

static char head[S3_MAX_HEAD];

static bool parse(const char *start, const char *headers, struct s3_request *ret)
{
	int size = snprintf(head, sizeof head, "%s HTTP/1.1\r\nHost: x\r\n%s\r\n", start, headers);

	return s3_request_parse(head, (size_t)size, ret);
}

static void check_rows(const char *prefix, bool writable, const struct row *rows, size_t count)
{
	const Bucket bucket = { .prefix = (char *)prefix, .writable = writable };

	for (const struct row *row = rows; row < rows + count; row++) {
		auto_free char *target = NULL;
		struct s3_request request;

		if (parse(row->start, row->headers, &request) &&
		    s3_request_allowed(&request, &bucket))
			target = s3_request_target(&request, "real");
		if (row->target ? !target || !streq(target, row->target) : target != NULL)
			fail_msg("'%s' with '%s' gave %s", row->start, row->headers, target);
	}
}

static void calls_are_written_afresh(void **state)
{
	static const struct row rows[] = {
		{ "HEAD /bucket/p/d/", "", "/real/p/d/" },
		{ "GET /bucket/p/a+b%20%c3%a9%7e%25%3F(..)", "",
		  "/real/p/a%2Bb%20%C3%A9~%25%3F%28..%29" },
		{ "GET /bucket/p/%252e%252e/...", "", "/real/p/%252e%252e/..." },
		{ "GET /bucket/?prefix=p/a+b/&max-keys=2&delimiter=/&marker=", "",
		  "/real?delimiter=%2F&marker=&max-keys=2&prefix=p%2Fa%2Bb%2F" },
		{ "POST" OBJECT "?uploads", "", "/real/p/f?uploads=" },
		{ "PUT" OBJECT "?uploadId=a=&partNumber=1", "Content-Length: 5\r\n",
		  "/real/p/f?partNumber=1&uploadId=a%3D" },
		{ "DELETE" OBJECT "?uploadId=a", "", "/real/p/f?uploadId=a" },
		{ COPY("/bucket/p/g"), "/real/p/f" },
	};

	(void)state;
	check_rows("p/", true, rows, ARRAY_LEN(rows));
}

static void nothing_leaves_the_prefix(void **state)
{
	static const struct row rows[] = {
		{ "GET /bucket/q/f", "" },
		{ "GET /bucket/p", "" },
		{ "GET /bucket/pq/f", "" },
		{ "GET /other/p/f", "" },
		{ "GET /bucketp/f", "" },
		{ "GET http://other/bucket/p/f", "" },
		{ "GET /bucket/p/../f", "" },
		{ "GET /bucket/p/%2e%2E%2ff", "" },
		{ "GET /bucket/p/..", "" },
		{ "GET /bucket/p/./f", "" },
		{ "GET /bucket/p/..%5Cf", "" },
		{ "GET /bucket/p//f", "" },
		{ "GET /bucket/p/f%00", "" },
		{ "GET /bucket/p/f%4", "" },
		{ "GET /bucket/", "" },
		{ "GET /bucket?prefix=p", "" },
		{ "GET /bucket?prefix=p/../", "" },
		{ "GET /bucket?prefix=p/&prefix=q/", "" },
		{ "GET /bucket?prefix=q/&prefix=p/", "" },
		{ COPY("/bucket/q/f") },
		{ COPY("/other/p/f") },
		{ COPY("/bucket/p/../f") },
		{ COPY("/bucket/p/f\r\nx-amz-copy-source: /bucket/p/g") },
	};

	(void)state;
	check_rows("p/", true, rows, ARRAY_LEN(rows));
}

static void only_a_filesystems_calls_pass(void **state)
{
	static const struct row rows[] = {
		{ "GET /bucket", "", "/real" },
		{ "DELETE /bucket/", "" },
		{ "PUT /bucket", "" },
		{ "POST /bucket?delete", "" },
		{ "GET /bucket?policy", "" },
		{ "GET /bucket?uploads", "" },
		{ "GET /bucket//f", "" },
		{ "PUT" OBJECT "?acl", "" },
		{ "DELETE" OBJECT "?versionId=1", "" },
		{ "POST" OBJECT, "" },
		{ "PATCH" OBJECT, "" },
		{ "GET" OBJECT, "Content-Length: 1\r\n" },
		{ "PUT" OBJECT, "Transfer-Encoding: chunked\r\n" },
		{ "PUT" OBJECT, "Content-Type: a\r\n b\r\n" },
		{ "GET" OBJECT, "x-amz-copy-source: /bucket/g\r\n" },
		{ COPY("/bucket/") },
	};

	(void)state;
	check_rows("", true, rows, ARRAY_LEN(rows));
}

static void a_read_only_bucket_is_only_read(void **state)
{
	static const struct row rows[] = {
		{ "GET" OBJECT, "", "/real/p/f" },
		{ "HEAD" OBJECT, "", "/real/p/f" },
		{ "PUT" OBJECT, "" },
		{ "DELETE" OBJECT, "" },
		{ "POST" OBJECT "?uploads", "" },
	};

	(void)state;
	check_rows("p/", false, rows, ARRAY_LEN(rows));
}

static void headers_are_few_and_in_signing_order(void **state)
{
	struct s3_request request;

	(void)state;
	assert_true(parse("PUT" OBJECT,
			  "CONTENT-type:  a; \t b \r\nx-amz-acl: public-read\r\nRange:\r\n"
			  "x-amz-meta-snowball-auto-extract: true\r\n",
			  &request));
	assert_string_equal(request.headers[S3_CONTENT_TYPE], "a; b");
	for (size_t i = S3_HOST + 1; i < S3_HEADERS; i++)
		assert_null(request.headers[i]);
	for (size_t i = 1; i < S3_HEADERS; i++)
		assert_true(strcmp(s3_header_names[i - 1], s3_header_names[i]) < 0);
}

static void assert_signed(const char *target, const char *range, const char *ending)
{
	const Credential credential = { .region = "",
					.key = "AKIAIOSFODNN7EXAMPLE",
					.secret = "wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY" };
	const char *headers[S3_HEADERS] = {
		[S3_HOST] = "examplebucket.s3.amazonaws.com",
		[S3_RANGE] = range,
		[S3_CONTENT_SHA256] =
			"e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855",
		[S3_DATE] = "20130524T000000Z",
	};
	auto_free char *line = s3_sign("GET", target, headers, &credential);

	assert_non_null(strstr(line, "=AKIAIOSFODNN7EXAMPLE/20130524/us-east-1/s3/aws4_request, "));
	assert_string_equal(strstr(line, "Signature=") + strlen("Signature="), ending);
}

static void signatures_match_the_examples_of_aws(void **state)
{
	(void)state;
	assert_signed("/test.txt", "bytes=0-9",
		      "f0e8bdb87c964420e857bd35b5d6ed310bd44f0170aba48dd91039c6036bdb41");
	assert_signed("/?max-keys=2&prefix=J", NULL,
		      "34b48302e7b5fa45bde8084f4b7868a86f0a534bc59db6670ed5711ef69dc6f7");
}

#define REFUSAL(code, rest) "<?xml version=\"1.0\"?>\n<Error><Code>" code "</Code>" rest "</Error>"

static void refusals_are_told_apart(void **state)
{
	static const struct {
		long status;
		const char *body, *region, *words;
	} rows[] = {
		{ 301, REFUSAL("PermanentRedirect", "<Endpoint>secret.test</Endpoint>"),
		  "eu-west-1", "--region eu-west-1, and that region's endpoint" },
		{ 307, REFUSAL("TemporaryRedirect", ""), NULL, "the bucket's region" },
		{ 400,
		  REFUSAL("AuthorizationHeaderMalformed",
			  "<Message>The authorization header is malformed; the region 'us-east-1' "
			  "is wrong; expecting 'eu-west-2'</Message><Region>eu-west-2</Region>"),
		  NULL, "--region eu-west-2" },
		{ 400, REFUSAL("IllegalLocationConstraintException", ""), "secret.test",
		  "region is wrong" },
		{ 400, REFUSAL("AuthorizationHeaderMalformed", ""), "us-east-1", "know the key" },
		{ 403,
		  REFUSAL("InvalidAccessKeyId", "<AWSAccessKeyId>secret.test</AWSAccessKeyId>"),
		  NULL, "know the key" },
		{ 403, REFUSAL("AccessDenied", ""), "us-east-1", "list this prefix" },
		{ 403, REFUSAL("AllAccessDisabled", ""), NULL, "403 AllAccessDisabled" },
		{ 403, REFUSAL("secret.test", ""), NULL, "not as S3" },
		{ 302, "", NULL, "not as S3" },
		{ 503, REFUSAL("SlowDown", ""), NULL, "try again" },
	};
	struct error err;

	(void)state;
	assert_int_equal(bucket_judge(200, "<ListBucketResult xmlns=\"\"/>", NULL, &err), 0);
	for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
		assert_int_equal(bucket_judge(rows[i].status, rows[i].body, rows[i].region, &err),
				 -1);
		if (!strstr(err.message, rows[i].words) || strstr(err.message, "secret.test"))
			fail_msg("%s gave '%s'", rows[i].body, err.message);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(calls_are_written_afresh),
		cmocka_unit_test(nothing_leaves_the_prefix),
		cmocka_unit_test(only_a_filesystems_calls_pass),
		cmocka_unit_test(a_read_only_bucket_is_only_read),
		cmocka_unit_test(headers_are_few_and_in_signing_order),
		cmocka_unit_test(signatures_match_the_examples_of_aws),
		cmocka_unit_test(refusals_are_told_apart),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
