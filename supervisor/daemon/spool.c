/* The content of a put that needs approval: all of it comes first, so what is shown is what lands.
 */
#include "common/fs.h"
#include "common/hex.h"
#include "common/paths.h"
#include "policy/units.h"
#include "supervisor/daemon/approvals.h"
#include "supervisor/daemon/lines.h"

#include <fcntl.h>
#include <nettle/sha2.h>
#include <sys/param.h>

struct spool {
	struct hold *hold;
	int file; /* -1 for the bytes that stay in the call. */
	struct sha256_ctx digest;
	ProtobufCBinaryData piece;
	bool failed;
};

static void store_piece(void *context)
{
	struct spool *spool = context;

	sha256_update(&spool->digest, spool->piece.len, spool->piece.data);
	spool->failed = spool->file >= 0 &&
			fs_write_all(spool->file, spool->piece.data, spool->piece.len) < 0;
}

static int no_room(struct error *err)
{
	return fail(
		err, ERR_LIMIT_REACHED,
		"the host has no room to keep the content until it is approved; try again later");
}

static int add(struct spool *spool, ProtobufCBinaryData piece, struct error *err)
{
	const uint64_t most = spool->hold->call->instance->view->spec->max_transfer;
	Approval *approval = &spool->hold->approval;
	const size_t shown = MIN(piece.len, APPROVAL_MAX_CONTENT - approval->content.len);
	char limit[UNITS_TEXT];

	if (piece.len == 0)
		return 0;
	approval->size += piece.len;
	if (approval->size > most)
		return fail(
			err, ERR_TRANSFER_TOO_LARGE,
			"the content takes more than max_transfer, which is %s; append it in parts",
			units_format_size(most, limit));
	if (spool->file >= 0 && approvals_charge(spool->hold, piece.len, err) < 0)
		return -1;
	memcpy(approval->content.data + approval->content.len, piece.data, shown);
	approval->content.len += shown;
	spool->piece = piece;
	fiber_offload(store_piece, spool);
	return spool->failed ? no_room(err) : 0;
}

/* Waits until there is something to read. */
static int await(const struct spool *spool, int fd, struct error *err)
{
	const int64_t deadline = deadline_in(STALL_MS);

	while (deadline_left_ms(deadline) > 0) {
		if (approvals_check(spool->hold, err) < 0)
			return -1;
		if (fiber_wait(NULL, &(struct pollfd){ fd, POLLIN }, 1, deadline_in(250)))
			return 0;
	}
	return fail(err, ERR_UNAVAILABLE, "the upload stalled, and nothing was kept; try again");
}

static int take_chunks(struct spool *spool, struct error *err)
{
	struct call *call = spool->hold->call;

	for (bool ended = false; !ended;) {
		auto_received struct received received = { 0 };
		const Chunk *chunk;

		if (await(spool, call->client->fd, err) < 0 ||
		    !(chunk = call_receive(call, &received, err)))
			return -1;
		if (chunk->data.len > 0 && call->request->descriptors)
			return fail(err, ERR_INVALID_ARGUMENT,
				    "with descriptors, data does not go in chunks");
		if (add(spool, chunk->data, err) < 0)
			return -1;
		ended = chunk->end;
	}
	return 0;
}

static int take_pipe(struct spool *spool, struct error *err)
{
	auto_free uint8_t *buffer = malloc(BATCH_SIZE);
	auto_fds struct frame_fds ends = { 0 };
	Answer answer = ANSWER__INIT;

	if (!buffer || pipe2(ends.fd, O_CLOEXEC) < 0)
		return fail(err, ERR_UNAVAILABLE, "cannot make a pipe: %m; try again");
	ends.count = 2;
	(void)fcntl(ends.fd[0], F_SETPIPE_SZ, (int)BATCH_SIZE); /* A small one is only slower. */
	if (fcntl(ends.fd[0], F_SETFL, O_NONBLOCK) < 0)
		return no_memory(err);
	if (call_send(spool->hold->call, &answer, &(struct frame_fds){ 1, { ends.fd[1] } }, err) <
	    0)
		return -1;
	close_owned(&ends.fd[1]);
	while (await(spool, ends.fd[0], err) == 0) {
		const ssize_t n = read(ends.fd[0], buffer, BATCH_SIZE);

		if (n == 0)
			return 0;
		if (n > 0 && add(spool, (ProtobufCBinaryData){ (size_t)n, buffer }, err) < 0)
			return -1;
	}
	return -1;
}

static int take_rest(struct spool *spool, struct error *err)
{
	struct call *call = spool->hold->call;

	while (call->fds->count > 0)
		fiber_close(&call->fds->fd[--call->fds->count]);
	spool->file = open(DAEMON_DIR, O_RDWR | O_TMPFILE | O_CLOEXEC, 0600);
	if (spool->file < 0)
		return no_room(err);
	*call->fds = (struct frame_fds){ 1, { spool->file } };
	/* The end of a pipe may as well mean that its writer died, so a chunk must end both. */
	if ((call->request->descriptors && take_pipe(spool, err) < 0) ||
	    take_chunks(spool, err) < 0)
		return -1;
	return lseek(spool->file, 0, SEEK_SET) < 0 ? no_room(err) : 0;
}

int spool_put(struct hold *hold, uint8_t start[APPROVAL_MAX_CONTENT], struct error *err)
{
	const FilePut *put = hold->call->request->put;
	struct spool spool = { hold, -1 };
	uint8_t digest[SHA256_DIGEST_SIZE];

	sha256_init(&spool.digest);
	hold->approval.content.data = start;
	if (add(&spool, put->data, err) < 0 || (put->more && take_rest(&spool, err) < 0))
		return -1;
	sha256_digest(&spool.digest, sizeof digest, digest);
	hex_format(hold->call->hash, digest, sizeof digest);
	hold->call->entry.sha256 = hold->approval.sha256 = hold->call->hash;
	hold->call->entry.size = hold->approval.size;
	hold->approval.mode = put->mode;
	return 0;
}
