#include "supervisor/bucket/gateway.h"

#include "common/clock.h"
#include "common/fs.h"
#include "supervisor/bucket/upstream.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/uio.h>

/* Statuses, by what s3fs makes of them. */
#define FAILED 502 /* EIO. */
#define RESEND 503

#define FIRST_PAUSE_MS 100
#define RETRY_MS 500   /* No attempt follows one that failed later than this. */
#define RESEND_MS 5000 /* Nor is s3fs asked for one when all have failed for so long. */

/* Without a time, s3fs takes an object for a new file, of zeroes. A later header replaces this. */
#define ANSWER "HTTP/1.1 %ld -\r\nLast-Modified: Fri, 02 Jan 1970 00:00:00 GMT\r\n"

static const char *const passed_back[] = { "content-type",     "etag",
					   "Last-Modified",    "x-amz-meta-atime",
					   "x-amz-meta-ctime", "x-amz-meta-mode",
					   "x-amz-meta-mtime" };

struct exchange {
	int socket;
	const Bucket *bucket;
	struct s3_client client;
	unsigned generation;

	char head[S3_MAX_HEAD];
	struct s3_request request;
	uint64_t unread;   /* Of the request's body. */
	bool is_streaming; /* The answer has begun. */
	bool is_misfit;	   /* The answer is not the range that was asked for. */
};

/* Hearing s3fs */

/* Looks before it takes, so that the body stays in the socket. */
static bool read_request(struct exchange *exchange)
{
	char *head = exchange->head, *end = NULL;
	size_t size = 0;

	while (!end && size < sizeof exchange->head) {
		ssize_t got =
			recv(exchange->socket, head + size, sizeof exchange->head - size, MSG_PEEK);

		if (got <= 0)
			return false;
		end = memmem(head, size + (size_t)got, "\r\n\r\n", 4);
		if (end)
			got = end + 4 - (head + size);
		if (fs_read_full(exchange->socket, head + size, (size_t)got) != got)
			return false;
		size += (size_t)got;
	}
	return end && s3_request_parse(head, size, &exchange->request);
}

static ssize_t read_body(void *context, char *data, size_t size)
{
	struct exchange *exchange = context;

	size = size < exchange->unread ? size : exchange->unread;
	if (fs_read_full(exchange->socket, data, size) != (ssize_t)size)
		return -1;
	exchange->unread -= size;
	return (ssize_t)size;
}

static int skip_body(struct exchange *exchange)
{
	char ignored[16 * KIB];

	while (exchange->unread > 0)
		if (read_body(exchange, ignored, sizeof ignored) < 0)
			return -1;
	return 0;
}

/* Answering it */

static int say(const struct exchange *exchange, const char *text)
{
	return fs_write_all(exchange->socket, text, strlen(text));
}

/* The socket blocks and no signal is caught, so all is sent or the connection has ended. */
static int send_chunk(const struct exchange *exchange, const char *data, size_t size)
{
	char line[32];
	const struct iovec parts[] = { { line, (size_t)sprintf(line, "%zx\r\n", size) },
				       { (char *)data, size },
				       { "\r\n", 2 } };
	ssize_t sent = writev(exchange->socket, parts, ARRAY_LEN(parts));

	return sent == (ssize_t)(parts[0].iov_len + size + 2) ? 0 : -1;
}

static int send_bare(const struct exchange *exchange, long status, uint64_t length)
{
	char head[256];

	(void)snprintf(head, sizeof head, ANSWER "Content-Length: %" PRIu64 "\r\n\r\n", status,
		       length);
	return say(exchange, head);
}

static curl_off_t length_of_answer(const struct s3_client *client)
{
	curl_off_t length = -1;

	(void)curl_easy_getinfo(client->handle, CURLINFO_CONTENT_LENGTH_DOWNLOAD_T, &length);
	return length;
}

/* Of a success. But for a HEAD, chunks follow. */
static int send_head(const struct exchange *exchange)
{
	char head[ARRAY_LEN(passed_back) * 320], *end = head + sprintf(head, ANSWER, 200L);

	for (size_t i = 0; i < ARRAY_LEN(passed_back); i++) {
		const char *value = s3_client_header(&exchange->client, passed_back[i]);

		if (value && strlen(value) < 256)
			end += sprintf(end, "%s: %s\r\n", passed_back[i], value);
	}
	if (exchange->request.method == HTTP_HEAD)
		(void)sprintf(end, "Content-Length: %ld\r\n\r\n",
			      length_of_answer(&exchange->client));
	else
		(void)sprintf(end, "Transfer-Encoding: chunked\r\n\r\n");
	return say(exchange, head);
}

/* If an object has shrunk since it was opened, s3fs would make up the rest with zeroes. */
static bool is_whole_range(const struct exchange *exchange)
{
	const char *range = exchange->request.headers[S3_RANGE];
	const curl_off_t length = length_of_answer(&exchange->client);
	uint64_t first;
	char *end;

	if (!range || !starts_with(range, "bytes=") || length < 0)
		return true;
	first = strtoull(range + strlen("bytes="), &end, 10);
	return *end == '-' && strtoull(end + 1, NULL, 10) - first + 1 == (uint64_t)length;
}

static int write_body(void *context, const char *data, size_t size)
{
	struct exchange *exchange = context;

	if (!exchange->is_streaming) {
		exchange->is_misfit = !is_whole_range(exchange);
		if (exchange->is_misfit || send_head(exchange) < 0)
			return -1;
		exchange->is_streaming = true;
	}
	return size > 0 ? send_chunk(exchange, data, size) : 0;
}

/* Asking the endpoint */

/* A copy, or the end of an upload, may fail after its status was sent. */
static bool may_pass(const struct s3_client *client)
{
	return (client->status >= 500 && client->status != 501) || client->status == 429 ||
	       client->status == 408 || (client->status == 200 && strstr(client->text, "<Error>"));
}

/* Returns the endpoint's status, or one of ours. No body is kept, so only s3fs can send it again.
 */
static long ask(struct exchange *exchange, const struct s3_request *request,
		const struct s3_streams *streams)
{
	struct s3_client *client = &exchange->client;
	const int64_t start = deadline_in(0);
	struct error err;

	for (unsigned pause_ms = FIRST_PAUSE_MS;; pause_ms *= 2) {
		int64_t failing_ms, wasted_ms;
		bool answered;

		if (upstream_prepare(client, &exchange->generation) < 0)
			return FAILED;
		answered = s3_client_call(client, request, streams, &err) == 0 && !may_pass(client);
		failing_ms = upstream_note(answered || exchange->is_misfit);
		if (answered || exchange->is_misfit)
			return answered ? client->status : FAILED;
		wasted_ms = deadline_in(0) - start;
		if (exchange->is_streaming || exchange->unread < request->length) {
			if (!client->timed_out && failing_ms < RESEND_MS)
				return RESEND;
		} else if (wasted_ms < RETRY_MS) {
			(void)usleep(pause_ms * 1000);
			continue;
		}
		upstream_give_up(wasted_ms);
		return FAILED;
	}
}

/*
 * To a key whose right to list is limited, a missing object may be "forbidden", which s3fs shows as
 * an empty file. A listing tells the two apart: a key comes first among those that start with it.
 */
static long look_up_by_listing(struct exchange *exchange, uint64_t *ret_size)
{
	const struct s3_request listing = { HTTP_GET,
					    "",
					    { [S3_DELIMITER] = "/",
					      [S3_ENCODING_TYPE] = "url",
					      [S3_MAX_KEYS] = "1",
					      [S3_PREFIX] = exchange->request.key } };
	const char *xml = exchange->client.text;
	char text[3 * S3_MAX_KEY + 1];

	if (ask(exchange, &listing, NULL) != 200)
		return FAILED;
	if (!s3_element(xml, "Key", text, sizeof text))
		return 404;
	for (char *plus = text; (plus = strchr(plus, '+'));)
		*plus = ' ';
	if (!s3_decode(text) || !streq(text, exchange->request.key))
		return 404;
	if (!s3_element(xml, "Size", text, sizeof text))
		return FAILED;
	*ret_size = strtoull(text, NULL, 10);
	return 200;
}

/*
 * s3fs looks for NAME, NAME/ and NAME_$folder$ in turn, and believes the last answer. If only the
 * first failed, an append would replace the object. So a name stays in doubt until it is answered.
 * Names may share a mark, as each look-up starts by setting its own.
 */
static long weigh_doubt(const char *key, long status)
{
	static const char last[] = "_$folder$";
	static atomic_bool doubted[1 << 16];
	const size_t size = strlen(key);
	const bool is_last = size > strlen(last) && streq(key + size - strlen(last), last);
	const size_t stem = size - (is_last ? strlen(last) : key[size - 1] == '/');
	uint16_t mark = 0;

	for (size_t i = 0; i < stem; i++)
		mark = (uint16_t)(mark * 31 + (uint8_t)key[i]);
	if (stem == size || status == FAILED)
		doubted[mark] = status == FAILED;
	return is_last && status == 404 && doubted[mark] ? FAILED : status;
}

static int look_up(struct exchange *exchange)
{
	long status = ask(exchange, &exchange->request, NULL);
	bool is_found = status == 200 && length_of_answer(&exchange->client) >= 0;
	uint64_t size = 0;

	if (status == 403)
		status = look_up_by_listing(exchange, &size);
	else if (!is_found && status != 404)
		status = FAILED;
	status = weigh_doubt(exchange->request.key, status);
	return is_found ? send_head(exchange) : send_bare(exchange, status, size);
}

/* A refusal's own text can name the key. And s3fs takes a missing part of a file for zeroes. */
static int pass_on(struct exchange *exchange)
{
	const struct s3_streams streams = { read_body, write_body, exchange };
	const struct s3_client *client = &exchange->client;
	long status = ask(exchange, &exchange->request, &streams);

	if (skip_body(exchange) < 0)
		return -1;
	if (status / 100 == 2 && write_body(exchange, client->text, client->text_size) == 0)
		return send_chunk(exchange, "", 0);
	if (exchange->is_streaming)
		return -1;
	if (status == 404 && exchange->request.method == HTTP_DELETE)
		return send_bare(exchange, 200, 0);
	return send_bare(exchange, status == 403 || status == RESEND ? status : FAILED, 0);
}

static int answer(struct exchange *exchange)
{
	const struct s3_request *request = &exchange->request;

	exchange->unread = request->length;
	exchange->is_streaming = exchange->is_misfit = false;
	if (request->awaits_continue && say(exchange, "HTTP/1.1 100 Continue\r\n\r\n") < 0)
		return -1;
	/* s3fs exits if that fails, and the mount must be there when an endpoint comes back. */
	if (s3_request_is_greeting(request))
		return skip_body(exchange) < 0 ? -1 : send_bare(exchange, 200, 0);
	if (!s3_request_allowed(request, exchange->bucket))
		return skip_body(exchange) < 0 ? -1 : send_bare(exchange, FAILED, 0);
	return request->method == HTTP_HEAD ? look_up(exchange) : pass_on(exchange);
}

void gateway_serve(int socket, const Bucket *bucket)
{
	struct exchange exchange = { socket, bucket, { bucket->name } };

	while (read_request(&exchange) && answer(&exchange) == 0)
		continue;
	s3_client_done(&exchange.client);
}
