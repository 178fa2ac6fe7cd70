/*
 * The service of cubby-files on a thread of the test, and a client of it. In the scratch folder,
 * `work` is /workspace, `tmp` is /tmp and `host` is a folder that was lent.
 */
#pragma once

#include "supervisor/files/landing.h"
#include "supervisor/files/service.h"
#include "supervisor/files/stage.h"
#include "tests/unit/files_support.h"

#include <pthread.h>
#include <signal.h>
#include <sys/socket.h>

#define PATIENCE deadline_in(20000)
#define MAX_TRANSFER (3 * MIB)
#define served_test(test) cmocka_unit_test_setup_teardown(test, prepare_service, end_service)

static struct {
	FilesSetup setup;
	FilesRoot roots[8], *root_list[8];
	FileRule rules[8], *rule_list[8];
	struct frame_fds fds;
	struct files_service service;
	pthread_t thread;
	bool started;
	int ends[2], line;
} rig;

/* What the last call was answered. */
static struct {
	FilesReply *last;
	char text[1 << 16]; /* A line for each entry, event and notice. */
	size_t items, batches;
	int pipe;
} heard;

static inline void add_root(const char *path, const char *folder, bool writable, bool on_host)
{
	FilesRoot *root = rig.root_list[rig.setup.n_roots] = &rig.roots[rig.setup.n_roots];

	rig.setup.n_roots++;
	files_root__init(root);
	root->path = (char *)path;
	root->reachable = folder != NULL;
	root->writable = writable;
	root->on_host = on_host;
	if (folder)
		rig.fds.fd[rig.fds.count++] = new_folder(folder);
}

/* `rights` has any of the letters r, w, a and d (for removing). */
static inline void add_rule(const char *glob, const char *rights, uint64_t max_size)
{
	FileRule *rule = rig.rule_list[rig.setup.n_rules] = &rig.rules[rig.setup.n_rules];

	rig.setup.n_rules++;
	file_rule__init(rule);
	rule->path = (char *)glob;
	rule->read = strchr(rights, 'r') != NULL;
	rule->write = strchr(rights, 'w') != NULL;
	rule->append = strchr(rights, 'a') != NULL;
	rule->remove = strchr(rights, 'd') != NULL;
	rule->max_size = max_size;
}

static inline int prepare_service(void **state)
{
	if (enter_scratch(state) < 0 || signal(SIGPIPE, SIG_IGN) == SIG_ERR)
		return -1;
	memset(&rig, 0, sizeof rig);
	files_setup__init(&rig.setup);
	rig.setup.max_import = rig.setup.max_export = GIB;
	rig.setup.max_transfer = MAX_TRANSFER;
	rig.setup.workdir = "/workspace";
	rig.setup.lasting = true;
	rig.setup.roots = rig.root_list;
	rig.setup.rules = rig.rule_list;
	rig.fds = (struct frame_fds){ 2, { new_folder("work"), new_folder("staging") } };
	rig.service = (struct files_service){ FILES_WORKSPACE, &rig.setup };
	return 0;
}

static inline void *run_service(void *unused)
{
	(void)unused;
	return files_serve(&rig.service, rig.ends[1]) ? &rig : NULL;
}

static inline void send_on(int line, const FilesRequest *request, int fd)
{
	const struct frame_fds fds = { fd >= 0, { fd } };

	assert_int_equal(frame_send(line, &request->base, &fds, PATIENCE), 0);
}

#define REQUEST(NAME, ...)                                                     \
	(&(FilesRequest){ PROTOBUF_C_MESSAGE_INIT(&files_request__descriptor), \
			  .operation_case = FILES_REQUEST__OPERATION_##NAME, __VA_ARGS__ })
#define PART(Type, type, ...) (&(Type){ PROTOBUF_C_MESSAGE_INIT(&type##__descriptor), __VA_ARGS__ })
#define PUT(...) REQUEST(PUT, .put = PART(FilePut, file_put, __VA_ARGS__))
#define GET(...) REQUEST(GET, .get = PART(FileGet, file_get, __VA_ARGS__))
#define LIST(...) REQUEST(LIST, .list = PART(FileList, file_list, __VA_ARGS__))
#define MOVE(...) REQUEST(MOVE, .move = PART(FileMove, file_move, __VA_ARGS__))
#define REMOVE(...) REQUEST(REMOVE, .remove = PART(FileRemove, file_remove, __VA_ARGS__))
#define WATCH(...) REQUEST(WATCH, .watch = PART(FileWatch, file_watch, __VA_ARGS__))
#define STAT(path) REQUEST(STAT, .stat = (path))
#define MKDIR(path) REQUEST(MKDIR, .mkdir = (path))
#define PING REQUEST(PING, .ping = true)
#define COMMIT REQUEST(COMMIT, .commit = true)
#define TEXT(text)                              \
	{                                       \
		strlen(text), (uint8_t *)(text) \
	}

/* The first starts the service, so roots and rules come before it. */
static inline int new_line(void)
{
	struct error err;
	int ends[2];

	if (!rig.started) {
		assert_int_equal(roots_load(&rig.service.roots, &rig.setup, &rig.fds, &err), 0);
		landing_recover(&rig.service.roots);
		assert_int_equal(stage_prepare(&err), 0);
		assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, rig.ends), 0);
		assert_int_equal(pthread_create(&rig.thread, NULL, run_service, NULL), 0);
		rig.started = true;
	}
	assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
	send_on(rig.ends[0], REQUEST(OPEN_LINE, .open_line = true), ends[1]);
	close_owned(&ends[1]);
	return ends[0];
}

static inline int usual_line(void)
{
	return rig.line > 0 ? rig.line : (rig.line = new_line());
}

/* Fails the test unless every line ends with the service. */
static inline void stop_service(void)
{
	void *ended;

	if (!rig.started)
		return;
	rig.started = false;
	close_owned(&rig.ends[0]);
	assert_int_equal(pthread_join(rig.thread, &ended), 0);
	assert_non_null(ended);
	close_owned(&rig.ends[1]);
	roots_done(&rig.service.roots);
	if (rig.line > 0)
		close_owned(&rig.line);
}

static inline int end_service(void **state)
{
	stop_service();
	frame_fds_done(&rig.fds);
	frame_message_free(&heard.last);
	return leave_scratch(state);
}

static inline void note(const char *kind, const char *text)
{
	size_t used = strlen(heard.text);

	heard.items++;
	(void)snprintf(heard.text + used, sizeof heard.text - used, "%s%s\n", kind, text);
}

static inline void forget_heard(void)
{
	heard.text[0] = '\0';
	heard.items = heard.batches = 0;
}

static inline FilesReply__KindCase hear(int line)
{
	static const char *const kinds[] = { "+", "w ", "-", "<", "m ", "overflow " };
	auto_fds struct frame_fds fds = { 0 };
	const FilesBatch *batch;

	frame_message_free(&heard.last);
	heard.last = frame_receive(line, &files_reply__descriptor, 257 * KIB, &fds, PATIENCE);
	assert_non_null(heard.last);
	batch = heard.last->kind_case == FILES_REPLY__KIND_BATCH ? heard.last->batch : NULL;
	heard.batches += batch != NULL;
	for (size_t i = 0; batch && i < batch->n_entries; i++)
		note("", batch->entries[i]->path);
	for (size_t i = 0; batch && i < batch->n_events; i++)
		note(kinds[batch->events[i]->kind], batch->events[i]->path);
	if (heard.last->kind_case == FILES_REPLY__KIND_NOTICE)
		note("", heard.last->notice);
	heard.pipe = fds.count > 0 ? take_fd(&fds.fd[0]) : -1;
	return heard.last->kind_case;
}

/* Returns "ok", or the failure's code. */
static inline const char *outcome(int line)
{
	FilesReply__KindCase kind;

	do
		kind = hear(line);
	while (kind != FILES_REPLY__KIND_DONE && kind != FILES_REPLY__KIND_FAILURE);
	return kind == FILES_REPLY__KIND_DONE ? "ok" : heard.last->failure->code;
}

static inline const char *ask_with(const FilesRequest *request, int fd)
{
	forget_heard();
	send_on(usual_line(), request, fd);
	return outcome(usual_line());
}

#define expect(code, request) assert_string_equal(ask_with(request, -1), code)
#define DONE (heard.last->done)

/* Runs a shell command in the scratch folder. */
static inline void shell(const char *command)
{
	assert_int_equal(system(command), 0); /* NOLINT(cert-env33-c) */
}

static inline bool exists(const char *path)
{
	struct stat status;

	return lstat(path, &status) == 0;
}
