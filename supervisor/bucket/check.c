#include "supervisor/bucket/check.h"

#include "common/clock.h"
#include "supervisor/allowlist.h"
#include "supervisor/bucket/client.h"
#include "supervisor/bucket/s3fs.h"

#include <pthread.h>

#define CHECK_S 10

#define WRONG_KEY "the endpoint does not know the key; add the credential again with the right one"

static const struct {
	const char *name;
	enum error_code code;
	const char *message;
} refusals[] = {
	{ "InvalidAccessKeyId", ERR_DENIED, WRONG_KEY },
	{ "AuthorizationHeaderMalformed", ERR_DENIED, WRONG_KEY },
	{ "SignatureDoesNotMatch", ERR_DENIED,
	  "the secret is wrong; add the credential again with the right one" },
	{ "AccessDenied", ERR_DENIED,
	  "access is denied; the key needs the right to list this prefix of the bucket" },
	{ "NoSuchBucket", ERR_NOT_FOUND, "the bucket does not exist; check its name" },
	{ "InvalidBucketName", ERR_INVALID_ARGUMENT,
	  "the endpoint allows no bucket of this name; check it" },
	{ "RequestTimeTooSkewed", ERR_UNAVAILABLE,
	  "this host's clock and the endpoint's differ too much; tell the admin" },
};

/* A stranger's text is shown only if it is one plain word. */
static bool is_word(const char *text)
{
	size_t size =
		strspn(text, "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-");

	return size > 0 && size < 64 && !text[size];
}

static bool is_about_region(const char *name, const char *body)
{
	if (streq(name, "AuthorizationHeaderMalformed"))
		return strstr(body, "region is wrong") || strstr(body, "' is wrong; expecting");
	return streq(name, "PermanentRedirect") || streq(name, "TemporaryRedirect") ||
	       streq(name, "IllegalLocationConstraintException") || streq(name, "InvalidRegion");
}

static int wrong_region(long status, const char *body, const char *region, struct error *err)
{
	const char *also = status / 100 == 3 ? ", and that region's endpoint" : "";
	char named[64];

	if (!region && s3_element(body, "Region", named, sizeof named))
		region = named;
	return fail(err, ERR_INVALID_ARGUMENT,
		    "the region is wrong; add the credential again with %s%s%s",
		    region && is_word(region) ? "--region " : "the bucket's region",
		    region && is_word(region) ? region : "", also);
}

int bucket_judge(long status, const char *body, const char *region, struct error *err)
{
	char name[64];

	if (status == 200 && strstr(body, "<ListBucketResult"))
		return 0;
	if (status >= 500 || status == 429)
		return fail(err, ERR_UNAVAILABLE, "the endpoint answered %ld; try again", status);
	if (!s3_element(body, "Code", name, sizeof name) || !is_word(name))
		return fail(err, ERR_INVALID_ARGUMENT,
			    "the endpoint answered %ld, and not as S3 does; check its URL and port",
			    status);
	if (is_about_region(name, body))
		return wrong_region(status, body, region, err);
	for (size_t i = 0; i < ARRAY_LEN(refusals); i++)
		if (streq(name, refusals[i].name))
			return fail(err, refusals[i].code, "%s", refusals[i].message);
	return fail(err, ERR_DENIED, "the endpoint answered %ld %s; check the credential", status,
		    name);
}

/* It outlives a check that runs out of time. */
static struct {
	const Bucket *bucket;
	struct s3_client client;
	struct error err;
	int result;
} trial;

static int try_listing(struct s3_client *client, const char *prefix, struct error *err)
{
	const struct s3_request listing = {
		HTTP_GET, "", { [S3_DELIMITER] = "/", [S3_MAX_KEYS] = "1", [S3_PREFIX] = prefix }
	};
	struct error cause;

	if (s3_client_vet(client, &cause) < 0 || s3_client_call(client, &listing, NULL, &cause) < 0)
		return fail(err, cause.code, "the endpoint cannot be reached: %s", cause.message);
	return bucket_judge(client->status, client->text,
			    s3_client_header(client, "x-amz-bucket-region"), err);
}

static void *run_trial(void *unused)
{
	trial.result = try_listing(&trial.client, trial.bucket->prefix, &trial.err);
	return unused;
}

static int check(const BucketSetup *setup, struct error *err)
{
	static const struct allowed_call extra[] = { ALLOWED_THREADS };
	struct timespec deadline = { clock_ns(CLOCK_MONOTONIC) / 1000000000 + CHECK_S };
	pthread_t thread;

	if (access(S3FS_PATH, X_OK) < 0)
		return fail(err, ERR_UNAVAILABLE,
			    "buckets need s3fs, which is not installed; tell the admin");
	trial.bucket = setup->bucket;
	trial.client.bucket = setup->bucket->name;
	if (reach_open(setup->uplink, err) < 0 || reach_confine(extra, ARRAY_LEN(extra), err) < 0 ||
	    s3_client_use(&trial.client, setup->credential, err) < 0)
		return -1;
	if (pthread_create(&thread, NULL, run_trial, NULL) != 0)
		return fail(err, ERR_INTERNAL, "cannot start a thread");
	if (pthread_clockjoin_np(thread, NULL, CLOCK_MONOTONIC, &deadline) != 0)
		return fail(
			err, ERR_UNAVAILABLE,
			"the endpoint gave no answer in %d seconds; check its URL, or try again",
			CHECK_S);
	*err = trial.err;
	return trial.result;
}

int bucket_check(const BucketSetup *setup, struct error *err)
{
	struct error cause;

	if (check(setup, &cause) == 0)
		return 0;
	return fail(err, cause.code, "bucket '%s', with credential '%s': %s", setup->bucket->name,
		    setup->bucket->credential, cause.message);
}
