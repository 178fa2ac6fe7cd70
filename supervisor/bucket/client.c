#include "supervisor/bucket/client.h"

#include "proto/frame.h"
#include "supervisor/bucket/sign.h"

#include <stdio.h>

#define VETTED_MS 60000
#define BLOCK (128 * KIB)
#define MAX_UNSTREAMED MIB
#define EMPTY_SHA256 "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"

struct call {
	struct s3_client *client;
	const struct s3_request *request;
	const struct s3_streams *streams;
	struct curl_slist *lines;
	size_t unstreamed;
	curl_off_t moved;
	int64_t deadline;
};

static void forget_credential(struct s3_client *client)
{
	frame_message_free(&client->credential);
	free(client->origin);
	reach_free(&client->reach);
	client->credential = NULL;
	client->origin = NULL;
	client->vetted_until = 0;
}

void s3_client_done(struct s3_client *client)
{
	curl_easy_cleanup(client->handle);
	forget_credential(client);
}

/* Without a default port, which some servers leave out of what they sign. */
static char *origin_of(const char *endpoint)
{
	CURLU *url = curl_url();
	char *text = NULL, *origin = NULL;

	if (url && curl_url_set(url, CURLUPART_URL, endpoint, 0) == CURLUE_OK &&
	    curl_url_set(url, CURLUPART_PATH, "/", 0) == CURLUE_OK &&
	    curl_url_get(url, CURLUPART_URL, &text, CURLU_NO_DEFAULT_PORT) == CURLUE_OK)
		origin = strndup(text, (size_t)(strchr(strstr(text, "//") + 2, '/') - text));
	curl_free(text);
	curl_url_cleanup(url);
	return origin;
}

int s3_client_use(struct s3_client *client, ProtobufCBinaryData packed, struct error *err)
{
	const Credential *credential;

	forget_credential(client);
	credential = client->credential = credential__unpack(NULL, packed.len, packed.data);
	if (!credential || strpbrk(credential->key, "\r\n") || strpbrk(credential->region, "\r\n"))
		return fail(err, ERR_INVALID_ARGUMENT, "the credential is damaged; add it again");
	client->origin = origin_of(credential->endpoint);
	if (!client->origin)
		return fail(err, ERR_INVALID_ARGUMENT,
			    "the endpoint is not a URL; add the credential again");
	return 0;
}

bool s3_client_is_vetted(const struct s3_client *client)
{
	return deadline_left_ms(client->vetted_until) > 0;
}

int s3_client_vet(struct s3_client *client, struct error *err)
{
	reach_free(&client->reach);
	if (reach_vet(client->credential->endpoint, &client->reach, err) < 0)
		return -1;
	client->vetted_until = deadline_in(VETTED_MS);
	return 0;
}

/* libcurl's callbacks */

static size_t on_room(char *data, size_t one, size_t size, void *context)
{
	const struct s3_streams *streams = ((struct call *)context)->streams;
	ssize_t got = streams ? streams->read(streams->context, data, one * size) : 0;

	return got < 0 ? CURL_READFUNC_ABORT : (size_t)got;
}

static size_t on_data(char *data, size_t one, size_t size, void *context)
{
	struct call *call = context;
	struct s3_client *client = call->client;

	size *= one;
	(void)curl_easy_getinfo(client->handle, CURLINFO_RESPONSE_CODE, &client->status);
	if (call->streams && call->request->method == HTTP_GET && client->status / 100 == 2)
		return call->streams->write(call->streams->context, data, size) < 0 ? 0 : size;
	for (size_t i = 0; i < size && client->text_size < sizeof client->text - 1; i++)
		client->text[client->text_size++] = data[i];
	client->text[client->text_size] = '\0';
	call->unstreamed += size;
	return call->unstreamed > MAX_UNSTREAMED ? 0 : size;
}

/* libcurl's own limit on speed is an average, and so is seconds late. */
static int on_tick(void *context, curl_off_t to_get, curl_off_t got, curl_off_t to_send,
		   curl_off_t sent)
{
	struct call *call = context;

	(void)to_get, (void)to_send;
	if (got + sent != call->moved)
		call->deadline = deadline_in(S3_SILENCE_MS);
	call->moved = got + sent;
	call->client->timed_out = deadline_left_ms(call->deadline) == 0;
	return call->client->timed_out;
}

/* A call */

static void call_done(struct call *call)
{
	curl_slist_free_all(call->lines);
}

static bool add_line(struct call *call, const char *start, const char *middle, const char *end)
{
	struct curl_slist *longer;
	char *line;

	if (asprintf(&line, "%s%s%s", start, middle, end) < 0)
		return false;
	longer = curl_slist_append(call->lines, line);
	free(line);
	if (longer)
		call->lines = longer;
	return longer;
}

static bool write_headers(struct call *call, const char *target)
{
	const struct s3_client *client = call->client;
	struct s3_request sent = *call->request;
	const struct s3_request copied = { .key = sent.headers[S3_COPY_SOURCE] };
	auto_free char *source = copied.key ? s3_request_target(&copied, client->bucket) : NULL;
	auto_free char *signature = NULL;
	char date[sizeof "YYYYMMDDTHHMMSSZ"];

	if (copied.key && !source)
		return false;
	(void)strftime(date, sizeof date, "%Y%m%dT%H%M%SZ",
		       gmtime_r(&(time_t){ time(NULL) }, &(struct tm){ 0 }));
	sent.headers[S3_HOST] = strstr(client->origin, "//") + 2;
	sent.headers[S3_COPY_SOURCE] = source;
	sent.headers[S3_DATE] = date;
	if (!sent.headers[S3_CONTENT_SHA256])
		sent.headers[S3_CONTENT_SHA256] = EMPTY_SHA256;
	for (size_t i = 0; i < S3_HEADERS; i++)
		if (sent.headers[i] && !add_line(call, s3_header_names[i], ": ", sent.headers[i]))
			return false;
	signature = s3_sign(http_method_str(sent.method), target, sent.headers, client->credential);
	return signature && add_line(call, signature, "", "") && add_line(call, "Expect:", "", "");
}

#define SET(option, value) (code = code ? code : curl_easy_setopt(handle, CURLOPT_##option, value))

static CURLcode perform(struct call *call, const char *url)
{
	const enum http_method method = call->request->method;
	CURL *handle = call->client->handle;
	CURLcode code = CURLE_OK;

	curl_easy_reset(handle);
	SET(URL, url);
	SET(PATH_AS_IS, 1L);
	SET(HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
	SET(HTTPHEADER, call->lines);
	SET(CUSTOMREQUEST, http_method_str(method));
	if (method == HTTP_HEAD)
		SET(NOBODY, 1L);
	if (method == HTTP_PUT || method == HTTP_POST) {
		SET(UPLOAD, 1L);
		SET(INFILESIZE_LARGE, (curl_off_t)call->request->length);
	}
	SET(MAXCONNECTS, 1L);
	SET(BUFFERSIZE, (long)BLOCK);
	SET(UPLOAD_BUFFERSIZE, (long)BLOCK);
	SET(READFUNCTION, on_room);
	SET(READDATA, call);
	SET(WRITEFUNCTION, on_data);
	SET(WRITEDATA, call);
	SET(XFERINFOFUNCTION, on_tick);
	SET(XFERINFODATA, call);
	SET(NOPROGRESS, 0L);
	return code ? code : reach_perform(call->client->reach, handle);
}

int s3_client_call(struct s3_client *client, const struct s3_request *request,
		   const struct s3_streams *streams, struct error *err)
{
	__attribute__((cleanup(call_done))) struct call call = {
		client, request, streams, .deadline = deadline_in(S3_SILENCE_MS)
	};
	auto_free char *target = s3_request_target(request, client->bucket);
	auto_free char *url = NULL;
	CURLcode code;

	client->timed_out = false;
	client->text[client->text_size = 0] = '\0';
	if (!client->handle)
		client->handle = curl_easy_init();
	if (target && asprintf(&url, "%s%s", client->origin, target) < 0)
		url = NULL;
	if (!client->handle || !url || !write_headers(&call, target))
		return fail(err, ERR_INTERNAL, "out of memory");
	code = perform(&call, url);
	(void)curl_easy_getinfo(client->handle, CURLINFO_RESPONSE_CODE, &client->status);
	if (code == CURLE_OK)
		return 0;
	client->vetted_until = 0; /* It may have moved. */
	if (code == CURLE_SSL_CONNECT_ERROR)
		return fail(err, ERR_UNAVAILABLE,
			    "the TLS handshake failed; check the port, and that it serves https");
	return reach_explain(client->reach, client->handle,
			     client->timed_out ? CURLE_OPERATION_TIMEDOUT : code, err);
}

const char *s3_client_header(const struct s3_client *client, const char *name)
{
	struct curl_header *header;

	if (curl_easy_header(client->handle, name, 0, CURLH_HEADER, -1, &header) != CURLHE_OK)
		return NULL;
	return header->value;
}

bool s3_element(const char *xml, const char *name, char *text, size_t size)
{
	char tag[32];
	const char *start;
	size_t length;

	(void)snprintf(tag, sizeof tag, "<%s>", name);
	start = strstr(xml, tag);
	if (!start)
		return false;
	start += strlen(tag);
	length = strcspn(start, "<");
	if (!start[length] || length >= size)
		return false;
	*(char *)mempcpy(text, start, length) = '\0';
	return true;
}
