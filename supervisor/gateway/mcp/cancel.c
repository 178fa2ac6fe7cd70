#include "supervisor/gateway/mcp/cancel.h"

#include <nettle/memops.h>
#include <sys/eventfd.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, mcp_request) running;

int mcp_allow_cancel(struct mcp_request *request)
{
	const int fd = eventfd(0, EFD_CLOEXEC);

	if (fd < 0)
		return mcp_refuse(request, MCP_INTERNAL_ERROR, "unavailable: %m; try again");
	request->cancel_fd = fd;
	(void)pthread_mutex_lock(&lock);
	LIST_INSERT_HEAD(&running, request, link);
	(void)pthread_mutex_unlock(&lock);
	return 0;
}

void mcp_forbid_cancel(struct mcp_request *request)
{
	if (!request->cancel_fd)
		return;
	(void)pthread_mutex_lock(&lock);
	LIST_REMOVE(request, link);
	(void)pthread_mutex_unlock(&lock);
	(void)close(request->cancel_fd);
	request->cancel_fd = 0;
}

/* Standard input is always open, so 0 is never one of these. */
struct pollfd mcp_cancel_event(const struct mcp_request *request)
{
	return (struct pollfd){ request->cancel_fd ? request->cancel_fd : -1, POLLIN };
}

static bool same_secret(const char *one, const char *other)
{
	return strlen(one) == strlen(other) && memeql_sec(one, other, strlen(one));
}

void mcp_cancel(const struct mcp_request *notification)
{
	const json_t *id = json_object_get(notification->params, "requestId");
	struct mcp_request *request;

	(void)pthread_mutex_lock(&lock);
	LIST_FOREACH(request, &running, link) {
		if (!json_equal(request->id, id) || !streq(request->scope, notification->scope) ||
		    !same_secret(request->backend.token, notification->backend.token))
			continue;
		request->cancelled = true;
		(void)eventfd_write(request->cancel_fd, 1);
	}
	(void)pthread_mutex_unlock(&lock);
}
