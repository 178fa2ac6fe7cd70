/* A template's app: a background command that starts with the sandbox, and serves one port. */
#pragma once

#include "supervisor/daemon/jobs.h"

/* For how long a connection waits for it to listen. */
#define APP_PATIENCE_MS 30000

/* 0 if there is no app. */
uint32_t app_port(const struct instance *instance);

/* Whether the sandbox has started, and its app has not. */
bool app_is_owed(const struct instance *instance);

/* These need the lock. The second starts the sandbox unless it runs, and with it any app. */
int app_start(struct instance *instance, struct error *err) must_check;
int app_start_sandbox(struct instance *instance, struct error *err) must_check;

/*
 * For a call that finds nothing listening on the app's port. Starts the app again if it has ended,
 * and fails if the run that the call has waited for ends. *awaited says whether it has.
 */
int app_await(struct call *call, bool *awaited, struct error *err) must_check;

/* For any job that has begun or ended. */
void app_note(const struct job *job);
