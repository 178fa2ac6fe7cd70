/* What the routes for files and watches share. */
#pragma once

#include "proto/e2b_files.pb-c.h"
#include "supervisor/gateway/e2b/e2b.h"

#define E2B_FILESYSTEM "/filesystem.Filesystem/"
#define E2B_ATTRIBUTE "user.e2b." /* And then a key of a file's metadata. */

/* entry.c */

/* Begins the object with what a write answers too: name, path and any metadata. */
struct json_object e2b_begin_entry(FILE *out, const Sandbox *sandbox, const FileEntry *entry,
				   FileAttribute *const *attributes, size_t count);
void e2b_print_entry(FILE *out, const Sandbox *sandbox, const FileEntry *entry);

/* files.c */

/*
 * Begins a list or a watch, and reads on to the answer with the sandbox. Returns a copy of that,
 * for auto_message.
 */
Answer *e2b_start_described(struct e2b_request *request, struct error *err) must_check;

/* upload.c */
e2b_step e2b_serve_upload;

/* watch.c */

/* The same for the request's watch, which is then in place. */
Answer *e2b_start_watch(struct e2b_request *request, struct error *err) must_check;

/* Prints one event, given its arguments, between whatever the reply has around each. */
typedef void e2b_event_printer(void *context, const char *type, const FileEventDetail *detail);
void e2b_print_event(FILE *out, const Sandbox *sandbox, const char *type,
		     const FileEventDetail *detail);

/* Gives it each of E2B's events that a watch's answer stands for. Fails where some were lost. */
int e2b_each_event(const Answer *answer, e2b_event_printer *print, void *context, struct error *err)
	must_check;

#define e2b_lost_events(err)                                                \
	fail(err, ERR_LIMIT_REACHED,                                        \
	     "events came faster than they were read, and some were lost; " \
	     "watch again, and list the folder")

/* Marks the failure of a watch that has begun, which no waiting and retrying would mend. */
void e2b_note_lost_events(struct e2b_request *request, const struct error *err);

/* watchers.c */
e2b_step e2b_serve_create_watcher, e2b_serve_watcher_events, e2b_serve_remove_watcher;
