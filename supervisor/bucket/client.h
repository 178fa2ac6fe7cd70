/* Signed calls to a credential's endpoint, one after another, on a connection that is kept. */
#pragma once

#include "proto/stored.pb-c.h"
#include "supervisor/bucket/request.h"
#include "supervisor/remote/reach.h"

#define S3_SILENCE_MS 15000 /* A call fails when no byte has moved for so long. */

/* All zeroes but `bucket` at first. */
struct s3_client {
	const char *bucket;
	Credential *credential;
	char *origin; /* The endpoint's scheme, host and port. */
	struct reach *reach;
	int64_t vetted_until;
	CURL *handle;

	/* Of the last call. */
	long status;
	bool timed_out;
	char text[16 * KIB]; /* The start of a body that was not streamed, as a string. */
	size_t text_size;
};

/* Where a body comes from, and where that of a successful GET goes. They fail with -1. */
struct s3_streams {
	ssize_t (*read)(void *context, char *data, size_t size);
	int (*write)(void *context, const char *data, size_t size);
	void *context;
};

void s3_client_done(struct s3_client *client);
#define auto_s3_client __attribute__((cleanup(s3_client_done)))

/* Takes a packed Credential, in place of any other. */
int s3_client_use(struct s3_client *client, ProtobufCBinaryData packed, struct error *err)
	must_check;

/* Looks the endpoint up and judges it, unless that was done lately. It must precede each call. */
bool s3_client_is_vetted(const struct s3_client *client);
int s3_client_vet(struct s3_client *client, struct error *err) must_check;

/* Succeeds if a whole answer came, whatever its status. `streams` may be NULL. */
int s3_client_call(struct s3_client *client, const struct s3_request *request,
		   const struct s3_streams *streams, struct error *err) must_check;

/* A header of the last answer, or NULL. It lasts until the client is next used. */
const char *s3_client_header(const struct s3_client *client, const char *name);

/* The text of the first element of that name, if there is one and it fits. Nothing is unescaped. */
bool s3_element(const char *xml, const char *name, char *text, size_t size);
