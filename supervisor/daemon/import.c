/* Filling a new sandbox's workspace, from the client's archive or from one at a URL. */
#include "supervisor/daemon/audit.h"
#include "supervisor/daemon/calls.h"
#include "supervisor/daemon/lines.h"
#include "supervisor/sandbox/download.h"
#include "supervisor/sandbox/url.h"

static const FilesDone *from_client(struct call *call, struct line *line,
				    const FilesRequest *request, struct error *err)
{
	const struct frame_fds *fds = call->fds;
	Answer ready = ANSWER__INIT;

	if (!call->request->descriptors)
		return lines_upload(call, line, request, -1, err);
	/* A later merge goes by created_ns, so a client must not read its folder before that. */
	if (call_send(call, &ready, NULL, err) < 0)
		return NULL;
	return lines_upload(call, line, request, fds->fd[fds->count - 1], err);
}

/* Both must succeed: an archive may look whole although its download was cut short. */
static int follow(struct call *call, struct line *line, struct download *download,
		  struct error *err)
{
	const int64_t deadline = deadline_in(MAX_UPLOAD_MS);

	while (download->channel >= 0) {
		struct pollfd events[] = { { download->channel, POLLIN },
					   { line->idle ? -1 : line->fd, POLLIN } };

		if (deadline_left_ms(deadline) == 0)
			return fail(err, ERR_UNAVAILABLE, "the download ran past its time limit");
		(void)fiber_wait(NULL, events, ARRAY_LEN(events), deadline_in(250));
		/* The worker first: if it has failed, that is why the download did. */
		if (events[1].revents ? !lines_hear(call, line, err)
				      : !line->idle && lines_check_alive(line, err) < 0)
			return -1;
		if ((events[0].revents && download_hear(download, err) < 0) ||
		    call_check_client(call, err) < 0)
			return -1;
	}
	return 0;
}

static const FilesDone *from_url(struct call *call, struct line *line, const FilesRequest *request,
				 struct download *download, struct error *err)
{
	auto_close int body = -1;

	if (keeping_ask(call->instance, KEEPER_REQUEST(OPEN_FETCH, open_fetch, true), NULL,
			&download->channel, err) < 0 ||
	    (body = download_start(download, call->request->create->url, err)) < 0 ||
	    lines_send(line, request, body, err) < 0)
		return NULL;
	close_owned(&body);
	return follow(call, line, download, err) < 0 ? NULL : lines_await(call, line, err);
}

static int check(const struct call *call, struct error *err)
{
	const CreateCall *wanted = call->request->create;

	if (call->instance->covered)
		return fail(err, ERR_INVALID_ARGUMENT,
			    "a folder is mounted over %s, so --in would not reach the files that "
			    "commands see; mount it elsewhere, or leave --in out",
			    call->instance->view->environment->workdir);
	if (wanted->import && call->request->descriptors &&
	    call->fds->count != 1 + (wanted->n_loans > 0))
		return fail(err, ERR_INVALID_ARGUMENT, "the call lacks the archive's descriptor");
	return 0;
}

int import_workspace(struct call *call, struct error *err)
{
	const CreateCall *wanted = call->request->create;
	/* In this order, so that the worker's request is cancelled before its pipe ends. */
	auto_download struct download download = DOWNLOAD_NONE;
	auto_line struct line line = NO_LINE;
	FilesUnpack unpack = FILES_UNPACK__INIT;
	FilesRequest *request = FILES_REQUEST(UNPACK, unpack, &unpack);
	AuditRecord entry = call->entry;
	const FilesDone *done;
	char url[URL_TEXT];

	if (check(call, err) < 0 || lines_take(call->instance, true, &line, err) < 0)
		return -1;
	unpack.sync = true;
	request->excludes = wanted->excludes;
	request->n_excludes = wanted->n_excludes;
	done = *wanted->url ? from_url(call, &line, request, &download, err)
			    : from_client(call, &line, request, err);
	entry.time_ns = 0;
	entry.operation = "import";
	entry.outcome = done ? "ok" : (char *)error_name(err->code);
	entry.path = ".";
	entry.size = done ? done->size : 0;
	entry.url = *wanted->url ? url_show(wanted->url, url) : "";
	entry.sha256 = download.sha256;
	audit_record(&entry);
	if (!done && *wanted->url)
		return fail(err, err->code, "cannot import '%s': %s", url, err->message);
	return done ? 0 : -1;
}
