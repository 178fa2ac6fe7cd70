/* What s3fs sends: whatever is passed on stays under the prefix, and adds no line or parameter. */
#include "supervisor/bucket/request.h"

#include <assert.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void check_target(const struct s3_request *request)
{
	auto_free char *target = s3_request_target(request, "real");
	char *query = target, *path = strsep(&query, "?");

	assert(!strpbrk(path, " \r\n#\\") && (!query || !strpbrk(query, " \r\n#?")));
	assert(!strstr(path, "/../") && !strstr(path, "/./") && !strstr(path, "//"));
	if (streq(path, "/real"))
		assert(request->method == HTTP_GET && query && strstr(query, "prefix=p%2F"));
	else
		assert(starts_with(path, "/real/p/") && s3_decode(path) &&
		       streq(path + strlen("/real/"), request->key));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	const Bucket writable = { .prefix = "p/", .writable = true }, fixed = { .prefix = "p/" };
	auto_free char *head = memcpy(malloc(size + !size), data, size);
	struct s3_request request;

	if (!s3_request_parse(head, size, &request) || !s3_request_allowed(&request, &writable))
		return 0;
	assert(s3_request_allowed(&request, &fixed) ==
	       (request.method == HTTP_GET || request.method == HTTP_HEAD));
	check_target(&request);
	for (size_t i = 0; i < S3_HEADERS; i++) {
		if (request.headers[i] && i == S3_COPY_SOURCE)
			check_target(&(struct s3_request){ HTTP_PUT, request.headers[i] });
		else if (request.headers[i])
			assert(!strpbrk(request.headers[i], "\r\n"));
	}
	return 0;
}
