/* Serving requests: on the first socket, and on a thread for each line that is opened through it.
 */
#pragma once

#include "supervisor/files/job.h"
#include "supervisor/files/roots.h"

#define FILES_MAX_LINES 128

enum files_role { FILES_WORKSPACE, FILES_SOURCE, FILES_DESTINATION, FILES_COPY };

struct files_service {
	enum files_role role;
	const FilesSetup *setup;
	struct roots roots;
	int64_t patience_ms; /* With the pipe of a put or a get. */
};

/* Returns once the socket has closed, and whether every line has then ended too. */
bool files_serve(const struct files_service *service, int socket);
