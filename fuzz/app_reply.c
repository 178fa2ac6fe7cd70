/* An app's reply. What is accepted is well formed, and reads the same in pieces. */
#include "supervisor/gateway/ports/fields.h"
#include "supervisor/gateway/ports/reply.h"

#include <assert.h>
#include <sys/param.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

struct reading {
	struct app_reply reply;
	char *body;
	size_t size;
};

static bool read_all(struct reading *reading, const uint8_t *data, size_t size, size_t step,
		     bool to_head)
{
	struct error err;

	app_reply_init(&reading->reply, to_head);
	reading->size = 0;
	for (size_t done = 0, n; !reading->reply.complete; done += n) {
		char *room = reading->body + reading->size;
		ssize_t kept;

		n = MIN(step, size - done);
		kept = app_reply_feed(&reading->reply, memcpy(room, data + done, n), n, &err);
		if (kept < 0)
			return false;
		assert((size_t)kept <= n && (kept == 0 || reading->reply.has_head));
		reading->size += (size_t)kept;
	}
	return true;
}

static void check(const struct reading *reading, bool to_head)
{
	const struct app_reply *reply = &reading->reply;

	assert(reply->has_head && (reply->status == 101 || reply->status - 200 < 400));
	for (size_t i = 0; i < reply->n_headers; i++)
		assert(*reply->headers[i].name && !strpbrk(reply->headers[i].name, "\r\n\t :") &&
		       !strpbrk(reply->headers[i].value, "\r\n"));
	if (reply->status == 101)
		return;
	if (to_head || reply->status == 204 || reply->status == 304)
		assert(reading->size == 0);
	else
		assert(reply->size == REPLY_UNKNOWN_SIZE || reply->size == reading->size);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static struct reading whole, parts;
	auto_free char *bodies = malloc(2 * size + 1);
	const bool to_head = size % 5 == 0;
	bool whole_ok, parts_ok;

	whole.body = bodies;
	parts.body = bodies + size;
	whole_ok = read_all(&whole, data, size, size, to_head);
	parts_ok = read_all(&parts, data, size, 1 + size % 7, to_head);
	if (whole_ok)
		check(&whole, to_head);
	if (parts_ok)
		check(&parts, to_head);
	if (whole_ok && parts_ok && whole.reply.status != 101)
		assert(whole.reply.status == parts.reply.status && whole.size == parts.size &&
		       memcmp(whole.body, parts.body, whole.size) == 0);
	whole.body = parts.body = NULL;
	return 0;
}
