/* Telling systemd that cubbyd serves, as sd_notify(3) describes. */
#pragma once

/* Does nothing unless $NOTIFY_SOCKET is set. */
void notify_ready(void);
