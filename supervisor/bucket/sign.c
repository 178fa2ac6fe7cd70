#include "supervisor/bucket/sign.h"

#include "common/hex.h"

#include <openssl/hmac.h>
#include <openssl/sha.h>
#include <stdio.h>

#define ALGORITHM "AWS4-HMAC-SHA256"
#define DIGEST SHA256_DIGEST_LENGTH
#define NAMES_TEXT 256

static const char *in_hex(const uint8_t digest[DIGEST], char text[2 * DIGEST + 1])
{
	hex_format(text, digest, DIGEST);
	return text;
}

static bool hash_request(const char *method, const char *target,
			 const char *const headers[S3_HEADERS], char names[NAMES_TEXT],
			 uint8_t digest[DIGEST])
{
	const char *query = strchrnul(target, '?');
	auto_free char *text = NULL;
	char *end = names;
	size_t size;
	FILE *out = open_memstream(&text, &size);

	if (!out)
		return false;
	(void)fprintf(out, "%s\n%.*s\n%s\n", method, (int)(query - target), target,
		      *query ? query + 1 : "");
	for (size_t i = 0; i < S3_HEADERS; i++) {
		if (!headers[i])
			continue;
		(void)fprintf(out, "%s:%s\n", s3_header_names[i], headers[i]);
		end += sprintf(end, "%s%s", end > names ? ";" : "", s3_header_names[i]);
	}
	(void)fprintf(out, "\n%s\n%s", names, headers[S3_CONTENT_SHA256]);
	return fclose(out) == 0 && SHA256((uint8_t *)text, size, digest);
}

/* Each text is signed with the signature of the one before, and the first with the secret. */
static bool sign_in_turn(const char *secret, const char *const *texts, uint8_t digest[DIGEST])
{
	auto_free char *first = NULL;
	int size = asprintf(&first, "AWS4%s", secret);

	if (size < 0)
		first = NULL;
	for (const void *key = first; key && *texts; texts++, size = DIGEST) {
		uint8_t next[DIGEST];

		if (!HMAC(EVP_sha256(), key, size, (const uint8_t *)*texts, strlen(*texts), next,
			  NULL))
			return false;
		key = memcpy(digest, next, DIGEST);
	}
	return first;
}

char *s3_sign(const char *method, const char *target, const char *const headers[S3_HEADERS],
	      const Credential *credential)
{
	const char *region = *credential->region ? credential->region : S3_DEFAULT_REGION;
	char day[sizeof "YYYYMMDD"], names[NAMES_TEXT], hex[2 * DIGEST + 1];
	char scope[128], summary[256], *line;
	const char *const texts[] = { day, region, "s3", "aws4_request", summary, NULL };
	uint8_t digest[DIGEST];

	if (!hash_request(method, target, headers, names, digest))
		return NULL;
	(void)snprintf(day, sizeof day, "%s", headers[S3_DATE]);
	(void)snprintf(scope, sizeof scope, "%s/%s/s3/aws4_request", day, region);
	(void)snprintf(summary, sizeof summary, ALGORITHM "\n%s\n%s\n%s", headers[S3_DATE], scope,
		       in_hex(digest, hex));
	if (!sign_in_turn(credential->secret, texts, digest) ||
	    asprintf(&line,
		     "Authorization: " ALGORITHM
		     " Credential=%s/%s, SignedHeaders=%s, Signature=%s",
		     credential->key, scope, names, in_hex(digest, hex)) < 0)
		return NULL;
	return line;
}
