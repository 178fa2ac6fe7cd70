/*
 * A URL, and on a second line a Location. What is accepted holds no credentials as libcurl reads
 * it, and leads to a host that can be written and read again. It is also tried as /etc/hosts.
 */
#include "supervisor/sandbox/url.h"

#include "supervisor/remote/locate.h"
#include "supervisor/remote/origin.h"

#include <assert.h>
#include <curl/curl.h>
#include <stdio.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void check_parts(const char *text)
{
	CURLU *url = curl_url();
	char *part = NULL;

	assert(curl_url_set(url, CURLUPART_URL, text, 0) == CURLUE_OK);
	assert(curl_url_get(url, CURLUPART_USER, &part, 0) == CURLUE_NO_USER);
	assert(curl_url_get(url, CURLUPART_PASSWORD, &part, 0) == CURLUE_NO_PASSWORD);
	assert(curl_url_get(url, CURLUPART_SCHEME, &part, 0) == CURLUE_OK);
	assert(streq(part, "http") || streq(part, "https"));
	curl_free(part);
	curl_url_cleanup(url);
}

static bool accepts(const char *url)
{
	char text[HOST_TEXT], plain[HOST_TEXT + 8], shown[URL_TEXT];
	struct host host, again;
	struct error err;

	if (origin_parse(url, &host, &err) < 0)
		return false;
	check_parts(url);
	assert(url_is_meant(url) && host.port != 0 && !strpbrk(url_show(url, shown), "?# \n"));
	(void)snprintf(plain, sizeof plain, "http://%s", host_format(&host, text));
	assert(origin_parse(plain, &again, &err) == 0);
	assert(streq(host.name, again.name) && address_equal(&host.address, &again.address) &&
	       host.port == again.port);
	return true;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	auto_free char *text = strndup((const char *)data, size), *next = NULL;
	char *location = text, *url = strsep(&location, "\n");
	static struct located located;
	struct error err;

	if (accepts(url) && location && origin_follow(url, location, &next, &err) == 0)
		(void)accepts(next);
	located.count = 0;
	locate_in_line(url, "a.test", &located);
	assert(located.count <= 1);
	return 0;
}
