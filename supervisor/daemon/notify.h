/*
 * Speaking to systemd, as sd_notify(3) and sd_listen_fds(3) describe. Without it these do nothing.
 *
 * It keeps the HTTP listener from one cubbyd to the next. Otherwise any user could take the port
 * during a restart, and be sent the token of a console that was left open.
 */
#pragma once

#include <sys/socket.h>

/* Before anything opens a descriptor or starts a program. */
void notify_start(void);

/* Returns the last cubbyd's listener if it has this address. Else it frees its port, and gives -1.
 */
int notify_take_listener(const struct sockaddr *address, socklen_t size);

/* In place of any other. -1 for none. */
void notify_keep_listener(int listener);

/* Closes it, here and in systemd. */
void notify_drop_listener(int *listener);

/* Also frees the port of a listener that has not been taken. */
void notify_ready(void);
