#include "supervisor/image/pipeline.h"

#include "common/fs.h"
#include "supervisor/cli/progress.h"
#include "supervisor/image/cell.h"
#include "supervisor/image/feed.h"
#include "supervisor/image/layer.h"

#include <sys/param.h>

#define PIPE_SIZE MIB

struct flow {
	struct pipeline *pipeline;
	struct stack stack;
	struct cell feeder, writer;
	int in, out;   /* This process's ends of the two pipes. */
	int far;       /* The other end, while a cell starts. */
	int mounts[2]; /* The roots of the two cells. */

	struct file_digest digest;
	uint64_t passed;
	size_t start, end; /* What is still to be written. */
	uint8_t buffer[256 * KIB];
};

static int feed(struct job *job, void *context, struct error *err)
{
	const struct flow *flow = context;
	const struct pipeline *pipeline = flow->pipeline;

	return pipeline->is_folder
		       ? feed_folder(job, pipeline->source, flow->far, err)
		       : feed_archive(job, pipeline->source, pipeline->blob, flow->far, err);
}

static int unpack(struct job *job, void *context, struct error *err)
{
	const struct flow *flow = context;

	job->max_size = flow->pipeline->max_size;
	return layer_unpack(job, &flow->stack, flow->far, flow->pipeline->lax, err);
}

/* `near` is the end that stays here: 0 to read, or 1 to write. */
static int open_pipe(struct flow *flow, int near, int *ret_near, struct error *err)
{
	int ends[2];

	close_owned(&flow->far);
	if (pipe2(ends, O_CLOEXEC) < 0)
		return fail(err, ERR_UNAVAILABLE, "cannot make a pipe: %m");
	*ret_near = ends[near];
	flow->far = ends[!near];
	(void)fcntl(ends[near], F_SETPIPE_SZ, PIPE_SIZE);
	(void)fcntl(ends[near], F_SETFL, O_NONBLOCK);
	return 0;
}

static int start_feeder(struct flow *flow, struct error *err)
{
	const struct pipeline *pipeline = flow->pipeline;
	int fds[] = { pipeline->source, -1 };
	struct cell_task task = { CELL_DECODER, flow->mounts[0], fds, ARRAY_LEN(fds), feed, flow };

	if (open_pipe(flow, 0, &flow->in, err) < 0)
		return -1;
	fds[1] = flow->far;
	if (pipeline->is_folder) {
		task.role = CELL_SOURCE;
		task.root = pipeline->source;
	}
	return cell_start(&flow->feeder, &task, err);
}

static int start_writer(struct flow *flow, struct error *err)
{
	size_t count = (size_t)flow->stack.count;
	int fds[MAX_LAYERS];
	const struct cell_task task = {
		CELL_WRITER, flow->mounts[1], fds, count + 1, unpack, flow
	};

	if (open_pipe(flow, 1, &flow->out, err) < 0)
		return -1;
	memcpy(fds, flow->stack.roots, count * sizeof *fds);
	fds[count] = flow->far;
	flow->stack.roots[flow->stack.count++] = task.root;
	return cell_start(&flow->writer, &task, err);
}

static int take_in(struct flow *flow, struct error *err)
{
	ssize_t n = read(flow->in, flow->buffer, sizeof flow->buffer);

	if (n < 0)
		return errno == EAGAIN ? 0 : fail(err, ERR_INTERNAL, "cannot read a pipe: %m");
	if (n == 0)
		close_owned(&flow->in);
	flow->start = 0;
	flow->end = flow->pipeline->is_stored ? 0 : (size_t)n;
	flow->passed += (size_t)n;
	gcry_md_write(flow->digest.state, flow->buffer, (size_t)n);
	return flow->passed <= IMAGE_MAX_SIZE
		       ? 0
		       : fail(err, ERR_IMPORT_TOO_LARGE, "it unpacks to more than %d GiB",
			      IMAGE_MAX_GIB);
}

/* If the writer has gone, its channel says why. */
static int give_out(struct flow *flow, struct error *err)
{
	ssize_t n = write(flow->out, flow->buffer + flow->start, flow->end - flow->start);

	if (n < 0 && errno == EPIPE)
		close_owned(&flow->out);
	else if (n < 0 && errno != EAGAIN)
		return fail(err, ERR_INTERNAL, "cannot write to a pipe: %m");
	flow->start += n > 0 ? (size_t)n : 0;
	return 0;
}

/* The writer sees the end only after the feeder has succeeded, so that the first fault is told. */
static bool is_fed(const struct flow *flow)
{
	return flow->in < 0 && flow->feeder.result;
}

static int turn(struct flow *flow, struct error *err)
{
	const struct pipeline *pipeline = flow->pipeline;
	bool is_full = flow->start < flow->end;
	struct pollfd events[] = {
		{ flow->feeder.result ? -1 : flow->feeder.channel, POLLIN },
		{ flow->writer.channel, POLLIN },
		{ is_full ? flow->out : flow->in, is_full ? POLLOUT : POLLIN },
	};

	if (cell_poll(events, ARRAY_LEN(events), err) < 0 ||
	    (events[0].revents && cell_hear(&flow->feeder, err) < 0) ||
	    (events[1].revents && cell_hear(&flow->writer, err) < 0) ||
	    (events[2].revents && (is_full ? give_out : take_in)(flow, err) < 0))
		return -1;
	if (events[0].revents)
		progress_update(pipeline->done + flow->feeder.done,
				pipeline->total ? pipeline->total : flow->feeder.total);
	if (is_fed(flow))
		close_owned(&flow->out);
	return 0;
}

static void flow_done(struct flow *flow)
{
	cell_done(&flow->feeder);
	cell_done(&flow->writer);
	close_owned(&flow->in);
	close_owned(&flow->out);
	close_owned(&flow->far);
	close_owned(&flow->mounts[0]);
	close_owned(&flow->mounts[1]);
	file_digest_done(&flow->digest);
}

int pipeline_run(struct pipeline *pipeline, struct error *err)
{
	__attribute__((cleanup(flow_done))) struct flow flow = {
		pipeline, *pipeline->lower, NO_CELL, NO_CELL, -1, -1, -1, { -1, -1 },
	};

	if ((flow.mounts[0] = cell_mount(pipeline->folder, CELL_DECODER)) < 0 ||
	    (!pipeline->is_stored &&
	     (flow.mounts[1] = cell_mount(pipeline->folder, CELL_WRITER)) < 0))
		return fail(err, ERR_UNAVAILABLE,
			    "cannot make an idmapped mount of Cubby's state folder: %m; keep that "
			    "on ext4, XFS or btrfs");
	if (file_digest_start(&flow.digest, NULL, 0, err) < 0 || start_feeder(&flow, err) < 0 ||
	    (!pipeline->is_stored && start_writer(&flow, err) < 0))
		return -1;
	close_owned(&flow.far);
	while (pipeline->is_stored ? !is_fed(&flow) : !flow.writer.result)
		if (turn(&flow, err) < 0)
			return -1;
	if (!is_fed(&flow))
		return fail(err, ERR_INTERNAL, "the unpacking ended before the tar did");
	if (flow.writer.result)
		pipeline->size = MIN(flow.writer.result->done->size, pipeline->max_size);
	return digest_as_text(&flow.digest, pipeline->digest, err);
}
