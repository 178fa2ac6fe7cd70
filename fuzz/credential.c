/* Keys as standard input gives them, and an endpoint: what is accepted is fit for a header. */
#include "supervisor/cli/keys.h"
#include "supervisor/daemon/credential_rules.h"

#include <assert.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void check_endpoint(Credential credential, char *text)
{
	char normal[ENDPOINT_TEXT], again[ENDPOINT_TEXT];
	struct error err;

	credential.endpoint = text;
	if (credential_check(&credential, normal, &err) < 0)
		return;
	assert(!strpbrk(strstr(normal, "://") + 3, "/@?#%\\ \r\n"));
	assert(!strpbrk(credential.key, ": \r\n") && !strpbrk(credential.secret, "\r\n"));
	credential.endpoint = normal;
	assert(credential_check(&credential, again, &err) == 0 && streq(normal, again));
}

/* The endpoint, a newline, and then the input. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	auto_free char *text = calloc(size + 1, 1);
	char *input = memchr(memcpy(text, data, size), '\n', size);
	Credential credential = CREDENTIAL__INIT;

	if (!input)
		return 0;
	*input++ = '\0';
	credential.name = "store";
	if (!keys_parse(input, size - (size_t)(input - text), &credential.key, &credential.secret))
		return 0;
	assert(*credential.key && *credential.secret);
	check_endpoint(credential, text);
	return 0;
}
