/* The parts of process.Process. process.c has its routes. */
#pragma once

#include "proto/e2b_process.pb-c.h"
#include "supervisor/gateway/e2b/e2b.h"

/* process.c */
int e2b_read_pid(const E2bSelector *process, uint32_t *ret, struct error *err) must_check;
int e2b_read_window(const E2bTerminal *pty, WindowSize *ret, struct error *err) must_check;

/* process_events.c. Makes the request's call, and tells what its command does, to its end. */
int e2b_relay_command(struct e2b_request *request, bool needs_input, struct error *err) must_check;

/* process_input.c */
e2b_step e2b_serve_send_input, e2b_serve_stream_input, e2b_serve_close_stdin, e2b_serve_update;
