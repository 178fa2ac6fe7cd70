/* Bytes from the client: a small file in its call, and the rest through a pipe to the worker. */
#include "supervisor/gateway/api/api.h"
#include "supervisor/gateway/api/form.h"

#include <fcntl.h>
#include <sys/param.h>

#define SMALL_FILE (256 * KIB)
#define SMALL_GUESS (64 * KIB) /* For a file of unknown size. */
#define PIPE_SIZE (1024 * 1024)
#define MAX_FORM_FILES 1000

struct piece {
	const char *data;
	size_t size;
};

static ssize_t read_bytes(void *context, const char **ret_piece, struct error *err)
{
	ProtobufCBinaryData *bytes = context;
	const size_t size = bytes->len;

	(void)err;
	*ret_piece = (const char *)bytes->data;
	bytes->len = 0;
	return (ssize_t)size;
}

struct api_source api_source_of(ProtobufCBinaryData *bytes)
{
	return (struct api_source){ read_bytes, bytes, bytes->len };
}

/* Returns 0 if the other end wants no more, and its last answer then says why. */
static int write_piece(struct api_request *request, int pipe, struct piece piece, struct error *err)
{
	while (piece.size > 0 && !dialogue_ended(&request->dialogue)) {
		const ssize_t n = write(pipe, piece.data, piece.size);
		int answered;

		if (n >= 0) {
			piece = (struct piece){ piece.data + n, piece.size - (size_t)n };
			continue;
		}
		if (errno == EPIPE)
			return 0;
		if (errno != EAGAIN && errno != EINTR)
			return fail(err, ERR_UNAVAILABLE,
				    "cannot pass on the upload: %m; try again");
		answered = api_await(request, (struct pollfd){ pipe, POLLOUT }, err);
		if (answered < 0 || (answered && api_next(request, err) < 0))
			return -1;
	}
	return piece.size == 0;
}

/*
 * Nothing is kept until `end`, which is sent only when the source has ended well. So it is read to
 * its end even if the worker has had enough, as when padding follows an archive.
 */
static int pump(struct api_request *request, int *pipe, struct piece piece,
		struct api_source source, struct error *err)
{
	int wanted = 1;
	ssize_t n;

	if (fcntl(*pipe, F_SETFL, O_NONBLOCK) < 0)
		return dialogue_malformed(err);
	do {
		struct pollfd answer = { request->dialogue.socket, POLLIN };

		if (wanted && (wanted = write_piece(request, *pipe, piece, err)) < 0)
			return -1;
		while (!wanted && !dialogue_ended(&request->dialogue) && poll(&answer, 1, 0) > 0)
			if (api_next(request, err) < 0)
				return -1;
		if (dialogue_ended(&request->dialogue))
			return 0;
		n = source.read(source.context, &piece.data, err);
		piece.size = (size_t)n;
	} while (n > 0);
	if (n < 0)
		return -1;
	close_owned(pipe);
	dialogue_send_end(&request->dialogue);
	return api_finish(request, err);
}

int api_import(struct api_request *request, struct api_source archive, struct error *err)
{
	auto_fds struct frame_fds theirs = { 0 };
	auto_close int ours = -1;
	int ends[2];

	if (pipe2(ends, O_CLOEXEC) < 0)
		return fail(err, ERR_UNAVAILABLE, "cannot make a pipe: %m; try again");
	theirs = (struct frame_fds){ 1, { ends[0] } };
	ours = ends[1];
	(void)fcntl(ours, F_SETPIPE_SZ, PIPE_SIZE); /* A small one is only slower. */
	request->call.descriptors = true;
	if (api_start(request, &theirs, err) < 0)
		return -1;
	close_owned(&theirs.fd[0]);
	return pump(request, &ours, (struct piece){ 0 }, archive, err);
}

/* Reads until the source ends, or a piece does not fit in `room`: then that is left in ret_rest. */
static int read_start(struct api_source source, ProtobufCBinaryData *start, size_t room,
		      struct piece *ret_rest, struct error *err)
{
	for (;;) {
		const ssize_t n = source.read(source.context, &ret_rest->data, err);

		if (n < 0)
			return -1;
		ret_rest->size = (size_t)n;
		if (n == 0 || ret_rest->size > room - start->len)
			return 0;
		memcpy(start->data + start->len, ret_rest->data, ret_rest->size);
		start->len += ret_rest->size;
	}
}

int api_put(struct api_request *request, FilePut put, struct api_source source, struct error *err)
{
	const bool known = source.size != EXCHANGE_UNKNOWN_SIZE;
	/* Memory cannot be charged to a signature. */
	const bool large =
		known && source.size > (request->backend.signature ? SMALL_GUESS : SMALL_FILE);
	const bool describe = request->call.describe;
	const size_t room = large ? 0 : known ? source.size : SMALL_GUESS;
	auto_free uint8_t *start = malloc(room + 1);
	struct piece rest = { 0 };
	auto_close int pipe = -1;

	put.data = (ProtobufCBinaryData){ 0, start };
	if (!start)
		return api_no_memory(err);
	if (known && exchange_charge(request->exchange, room, err) < 0)
		return -1;
	if (!large && read_start(source, &put.data, room, &rest, err) < 0)
		return -1;
	put.more = large || rest.size > 0;
	put.size = known ? source.size : 0;
	request->call = API_CALL(request->call.sandbox, PUT, put, &put);
	request->call.descriptors = put.more;
	request->call.describe = describe;
	if (api_start(request, NULL, err) < 0 || api_await_descriptor(request, &pipe, err) < 0 ||
	    (pipe >= 0 && pump(request, &pipe, rest, source, err) < 0))
		return -1;
	return request->dialogue.answer->entry ? 0 : dialogue_malformed(err);
}

int api_read_mode(const char *text, uint32_t *ret, struct error *err)
{
	const unsigned long mode = strtoul(text, NULL, 8);

	if (text[strspn(text, "01234567")] || mode > 0777)
		return fail(err, ERR_INVALID_ARGUMENT, "`mode` is in octal, from 1 to 777");
	*ret = (uint32_t)mode;
	return 0;
}

static int read_put(const struct api_request *request, FilePut *ret, struct error *err)
{
	*ret = *(FilePut *)request->own;
	return api_read_mode(request->options->mode, &ret->mode, err);
}

static bool names_folder(const char *path)
{
	return !*path || path[strlen(path) - 1] == '/';
}

int api_serve_put(struct api_request *request, struct error *err)
{
	FilePut put;

	if (exchange_lists(request->exchange, "Content-Type", FORM_TYPE))
		return fail(err, ERR_INVALID_ARGUMENT,
			    "PUT would store the form itself; send a form with POST, or raw bytes "
			    "with another Content-Type");
	if (read_put(request, &put, err) < 0)
		return -1;
	if (names_folder(put.path))
		return fail(err, ERR_INVALID_PATH,
			    "give the file's own name in the query, as in ?path=src/main.py");
	if (api_put(request, put, api_body(request), err) < 0)
		return -1;
	return api_reply(request, &request->dialogue.answer->entry->base, err);
}

/* Moves to the form's next file, as form_next() does. */
static int next_file(struct form *form, struct error *err)
{
	const int found = form_next(form, err);

	if (found > 0 && !*form->filename)
		return fail(
			err, ERR_INVALID_ARGUMENT,
			"each part of the form must be a file, with a name; the rest goes in the "
			"query");
	return found;
}

/* That it is the only one is known before it is kept. */
static ssize_t read_only_file(void *form, const char **ret_piece, struct error *err)
{
	ssize_t n = form_read(form, ret_piece, err);

	if (n != 0 || (n = form_next(form, err)) <= 0)
		return n;
	return fail(err, ERR_INVALID_ARGUMENT,
		    "for a form with several files, `path` is a folder and ends with '/'");
}

static ssize_t read_one_of_many(void *form, const char **ret_piece, struct error *err)
{
	return form_read(form, ret_piece, err);
}

static int put_in_folder(struct api_request *request, FilePut put, struct error *err)
{
	const struct api_source source = { read_one_of_many, request->form, EXCHANGE_UNKNOWN_SIZE };
	const char *folder = put.path;
	int found = 1;

	(void)fputs("{\"items\": [", request->out);
	for (size_t count = 0; found > 0; count++, found = next_file(request->form, err)) {
		auto_free char *path = malloc(strlen(folder) + strlen(request->form->filename) + 1);

		if (count == MAX_FORM_FILES)
			return fail(
				err, ERR_TRANSFER_TOO_LARGE,
				"only a form's first %d files are written; send the rest in another",
				MAX_FORM_FILES);
		if (!path)
			return api_no_memory(err);
		(void)stpcpy(stpcpy(put.path = path, folder), request->form->filename);
		if (api_charge(request, err) < 0 || api_put(request, put, source, err) < 0)
			return -1;
		(void)fputs(count ? "," : "", request->out);
		json_print_message(request->out, &request->dialogue.answer->entry->base);
	}
	(void)fputs("], \"next\": null}", request->out);
	return found < 0 ? -1 : api_send(request, err);
}

int api_serve_form(struct api_request *request, struct error *err)
{
	const struct api_source source = { read_only_file, request->form, EXCHANGE_UNKNOWN_SIZE };
	FilePut put;
	int found;

	if (read_put(request, &put, err) < 0 || (found = next_file(request->form, err)) < 0)
		return -1;
	if (!found)
		return fail(err, ERR_INVALID_ARGUMENT, "the form holds no file");
	if (names_folder(put.path))
		return put_in_folder(request, put, err);
	if (api_put(request, put, source, err) < 0)
		return -1;
	return api_reply(request, &request->dialogue.answer->entry->base, err);
}
