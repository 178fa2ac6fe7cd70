#include "supervisor/remote/fetch.h"

#include "common/hex.h"
#include "policy/units.h"
#include "proto/frame.h"
#include "proto/remote.pb-c.h"
#include "supervisor/remote/origin.h"
#include "supervisor/remote/reach.h"

#include <fcntl.h>
#include <openssl/evp.h>

#define MAX_REDIRECTS 10
#define MAX_HEADERS (64 * KIB)
#define PROGRESS_MS 100

/* One request and its response. */
struct hop {
	struct fetch *fetch;
	CURL *handle;
	EVP_MD_CTX *digest;
	size_t header_size;
	int64_t next_progress;
	bool unwanted; /* We ended it, as its body is not the file. */
	bool failed;   /* We ended it, and `err` says why. */
	struct error *err;
};

static void hop_done(struct hop *hop)
{
	curl_easy_cleanup(hop->handle);
	EVP_MD_CTX_free(hop->digest);
}

static long status_of(const struct hop *hop)
{
	long status = 0;

	(void)curl_easy_getinfo(hop->handle, CURLINFO_RESPONSE_CODE, &status);
	return status;
}

static uint64_t declared_size(const struct hop *hop)
{
	curl_off_t size = 0;

	(void)curl_easy_getinfo(hop->handle, CURLINFO_CONTENT_LENGTH_DOWNLOAD_T, &size);
	return size > 0 ? (uint64_t)size : 0;
}

static int check_size(const struct hop *hop, uint64_t size)
{
	char limit[UNITS_TEXT];

	if (size <= hop->fetch->max_size)
		return 0;
	return fail(
		hop->err, ERR_IMPORT_TOO_LARGE,
		"the download is over the spec's max_import of %s; import less, or choose a larger spec",
		units_format_size(hop->fetch->max_size, limit));
}

static int unheard(struct error *err)
{
	return fail(err, ERR_UNAVAILABLE, "the download was cancelled");
}

/* Once the reader has all that it wants, the rest is still needed for the size and the hash. */
static int pass_on(const struct fetch *fetch, const char *data, size_t size, struct error *err)
{
	while (size > 0) {
		struct pollfd events[] = { { fetch->pipe, POLLOUT }, { fetch->channel, POLLIN } };
		ssize_t n = write(fetch->pipe, data, size);

		if (n >= 0) {
			data += n;
			size -= (size_t)n;
		} else if (errno == EPIPE) {
			break;
		} else if (errno != EAGAIN) {
			return fail(err, ERR_INTERNAL, "cannot pass the download on: %m");
		} else if (frame_poll(events, ARRAY_LEN(events), fetch->deadline) <= 0) {
			return fail(err, ERR_UNAVAILABLE, "unpacking took too long; try again");
		} else if (events[1].revents) {
			return unheard(err);
		}
	}
	return 0;
}

static size_t on_body(char *data, size_t one, size_t size, void *context)
{
	struct hop *hop = context;

	(void)one;
	hop->fetch->size += size;
	hop->failed = check_size(hop, hop->fetch->size) < 0 ||
		      pass_on(hop->fetch, data, size, hop->err) < 0;
	return hop->failed || !EVP_DigestUpdate(hop->digest, data, size) ? CURL_WRITEFUNC_ERROR
									 : size;
}

/* An empty line ends the head. That of a 1xx is followed by another. */
static size_t on_header(char *line, size_t one, size_t size, void *context)
{
	struct hop *hop = context;

	(void)one;
	hop->header_size += size;
	if (hop->header_size > MAX_HEADERS) {
		error_set(hop->err, ERR_UNAVAILABLE,
			  "the server sent over 64 KiB of headers; check the URL");
		hop->failed = true;
	} else if ((line[0] == '\r' || line[0] == '\n') && status_of(hop) / 100 != 1) {
		hop->unwanted = status_of(hop) != 200;
		hop->failed = !hop->unwanted && check_size(hop, declared_size(hop)) < 0;
	}
	return hop->failed || hop->unwanted ? CURL_WRITEFUNC_ERROR : size;
}

/* libcurl calls it at least once a second. A caller that is not reading misses some. */
static int on_progress(void *context, curl_off_t total, curl_off_t done, curl_off_t to_send,
		       curl_off_t sent)
{
	struct hop *hop = context;
	struct pollfd caller = { hop->fetch->channel, POLLIN | POLLOUT };
	FilesProgress progress = FILES_PROGRESS__INIT;
	FetchReply reply = FETCH_REPLY__INIT;

	(void)to_send;
	(void)sent;
	if (deadline_left_ms(hop->next_progress) > 0 || poll(&caller, 1, 0) <= 0)
		return 0;
	hop->next_progress = deadline_in(PROGRESS_MS);
	progress.done = (uint64_t)done;
	progress.total = (uint64_t)total;
	reply.progress = &progress;
	if (caller.revents == POLLOUT &&
	    frame_send(caller.fd, &reply.base, NULL, hop->fetch->deadline) == 0)
		return 0;
	hop->failed = true;
	return unheard(hop->err);
}

#define SET(option, value) (curl_easy_setopt(hop->handle, CURLOPT_##option, value) == CURLE_OK)

/* HTTP/2 would gain one download nothing, and is much more code for a server to reach. */
static bool prepare(struct hop *hop, const char *url)
{
	long left_ms = deadline_left_ms(hop->fetch->deadline);

	return hop->handle && hop->digest && EVP_DigestInit(hop->digest, EVP_sha256()) &&
	       SET(URL, url) && SET(HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1) &&
	       SET(BUFFERSIZE, (long)(256 * KIB)) && SET(TIMEOUT_MS, left_ms + 1) &&
	       SET(LOW_SPEED_LIMIT, (long)KIB) && SET(LOW_SPEED_TIME, hop->fetch->stall_s) &&
	       SET(WRITEFUNCTION, on_body) && SET(WRITEDATA, hop) &&
	       SET(HEADERFUNCTION, on_header) && SET(HEADERDATA, hop) &&
	       SET(XFERINFOFUNCTION, on_progress) && SET(XFERINFODATA, hop) && SET(NOPROGRESS, 0L);
}

static int finish(struct hop *hop)
{
	uint8_t digest[EVP_MAX_MD_SIZE];
	unsigned size;

	if (!EVP_DigestFinal(hop->digest, digest, &size))
		return fail(hop->err, ERR_INTERNAL, "cannot hash the download");
	hex_format(hop->fetch->sha256, digest, size);
	return 0;
}

/* Only the number is shown: the server's own words could be anything. */
static int refuse_status(long status, struct error *err)
{
	if (status == 404 || status == 410)
		return fail(err, ERR_NOT_FOUND, "the server answered %ld; check the URL", status);
	if (status == 401 || status == 403)
		return fail(
			err, ERR_DENIED,
			"the server answered %ld; use a public URL, or a signed one that has not expired",
			status);
	if (status == 408 || status == 429 || status >= 500)
		return fail(err, ERR_UNAVAILABLE, "the server answered %ld; try again", status);
	return fail(err, ERR_INVALID_ARGUMENT,
		    "the server answered %ld, and only 200 is a whole file; check the URL", status);
}

static int redirect(const struct hop *hop, const char *url, char **ret_next)
{
	const long status = status_of(hop);
	struct curl_header *location;

	if (!((status >= 301 && status <= 303) || status == 307 || status == 308) ||
	    curl_easy_header(hop->handle, "Location", 0, CURLH_HEADER, -1, &location) != CURLHE_OK)
		return refuse_status(status, hop->err);
	return origin_follow(url, location->value, ret_next, hop->err);
}

/* Leaves *ret_next alone unless it is redirected. */
static int take_hop(struct fetch *fetch, const char *url, char **ret_next, struct error *err)
{
	auto_reach struct reach *reach = NULL;
	__attribute__((cleanup(hop_done))) struct hop hop = { fetch, curl_easy_init(),
							      EVP_MD_CTX_new(), .err = err };
	CURLcode code;

	if (reach_vet(url, &reach, err) < 0)
		return -1;
	if (!prepare(&hop, url))
		return fail(err, ERR_INTERNAL, "cannot set up libcurl");
	code = reach_perform(reach, hop.handle);
	if (hop.failed)
		return -1;
	if (hop.unwanted)
		return redirect(&hop, url, ret_next);
	if (code == CURLE_PARTIAL_FILE)
		return fail(err, ERR_UNAVAILABLE, "the download was cut short; try again");
	if (code != CURLE_OK)
		return reach_explain(reach, hop.handle, code, err);
	return status_of(&hop) == 200 ? finish(&hop) : refuse_status(status_of(&hop), err);
}

int fetch_url(struct fetch *fetch, const char *url, struct error *err)
{
	auto_free char *current = NULL;

	if (fcntl(fetch->pipe, F_SETFL, O_NONBLOCK) < 0)
		return fail(err, ERR_INTERNAL, "cannot use the pipe: %m");
	for (int redirects = 0; redirects <= MAX_REDIRECTS; redirects++) {
		char *next = NULL;

		if (take_hop(fetch, current ? current : url, &next, err) < 0)
			return current ? fail(err, err->code, "after a redirect, %s", err->message)
				       : -1;
		if (!next)
			return 0;
		free(current);
		current = next;
	}
	return fail(err, ERR_INVALID_ARGUMENT, "it redirects more than %d times; give the last URL",
		    MAX_REDIRECTS);
}
