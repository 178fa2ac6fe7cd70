#include "supervisor/daemon/credential_rules.h"

#include "policy/rules.h"

#include <stdio.h>

#define MAX_KEY 256
#define MAX_SECRET 1024

static bool parse_endpoint(const char *text, char ret[ENDPOINT_TEXT])
{
	const char *scheme =
		strncasecmp(text, "https", strlen("https")) == 0 ? "https://" : "http://";
	char formatted[HOST_TEXT];
	struct host host = { 0 };
	size_t length;

	if (strncasecmp(text, scheme, strlen(scheme)) != 0)
		return false;
	text += strlen(scheme);
	length = strcspn(text, "/");
	if ((text[length] && text[length + 1]) || !host_parse(text, length, &host))
		return false;
	(void)snprintf(ret, ENDPOINT_TEXT, "%s%s", scheme, host_format(&host, formatted));
	return true;
}

static bool is_printable(const char *text, size_t max_length)
{
	size_t length = 0;

	while (text[length] >= ' ' && text[length] <= '~')
		length++;
	return length > 0 && length <= max_length && !text[length];
}

int credential_check(const Credential *credential, char ret_endpoint[ENDPOINT_TEXT],
		     struct error *err)
{
	if (!rule_name_ok(credential->name))
		return fail(err, ERR_INVALID_ARGUMENT, "a credential's name is " NAME_RULE);
	if (!parse_endpoint(credential->endpoint, ret_endpoint))
		return fail(
			err, ERR_INVALID_ARGUMENT,
			"write the endpoint as https://HOST[:PORT] or http://HOST[:PORT], with no "
			"user, bucket, path or query");
	if (*credential->region && !rule_name_ok(credential->region))
		return fail(err, ERR_INVALID_ARGUMENT,
			    "a region, such as eu-west-1, is " NAME_RULE);
	/* It goes into a header, where these would end it. */
	if (!is_printable(credential->key, MAX_KEY) || strpbrk(credential->key, " ,/:"))
		return fail(
			err, ERR_INVALID_ARGUMENT,
			"an access key is 1 to %d printable ASCII characters, with no space, ',', "
			"'/' or ':'",
			MAX_KEY);
	if (!is_printable(credential->secret, MAX_SECRET))
		return fail(err, ERR_INVALID_ARGUMENT,
			    "a secret is 1 to %d printable ASCII characters", MAX_SECRET);
	return 0;
}
