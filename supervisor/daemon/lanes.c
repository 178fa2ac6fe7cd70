/* A lane has its next process ready and confined, so a few are kept while commands come. */
#include "supervisor/daemon/jobs.h"

int lanes_tell(int link, const InitRequest *request)
{
	return frame_send(link, &request->base, NULL, deadline_in(0));
}

static int open_link(const struct instance *instance, const InitRequest *request,
		     const InitRequest *first)
{
	return message_open_socket(instance->sandbox.init, &request->base,
				   first ? &first->base : NULL);
}

/* Its number must differ from those of the last daemon's lanes too. */
static struct lane open_lane(const struct instance *instance)
{
	static uint64_t last;

	last = last ? last + 1 : (uint64_t)clock_ns(CLOCK_BOOTTIME);
	return (struct lane){ open_link(instance, INIT_REQUEST(OPEN_LANE, open_lane, last), NULL),
			      last };
}

int lanes_take(struct instance *instance, struct lane *ret, struct error *err)
{
	while (instance->n_lanes > 0) {
		*ret = instance->lanes[0];
		memmove(instance->lanes, instance->lanes + 1, --instance->n_lanes * sizeof *ret);
		/* One with no command has nothing to say, unless it has died. */
		if (poll(&(struct pollfd){ ret->link, POLLIN }, 1, 0) == 0)
			return 0;
		close_owned(&ret->link);
	}
	*ret = open_lane(instance);
	if (ret->link < 0)
		return fail(err, ERR_UNAVAILABLE, "cannot reach the sandbox's init: %m; try again");
	return 0;
}

void lanes_give_back(struct instance *instance, struct lane *lane)
{
	if (lane->link >= 0 && instance->sandbox.init >= 0 &&
	    instance->n_lanes < ARRAY_LEN(instance->lanes))
		instance->lanes[instance->n_lanes++] =
			(struct lane){ take_fd(&lane->link), lane->number };
	close_owned(&lane->link);
}

void lanes_prepare(struct instance *instance)
{
	struct lane lane;

	if (instance->n_lanes > 0)
		return;
	lane = open_lane(instance);
	lanes_give_back(instance, &lane);
}

void lanes_close(struct instance *instance)
{
	while (instance->n_lanes > 0)
		close_owned(&instance->lanes[--instance->n_lanes].link);
}

int lanes_attach(const struct instance *instance, const StoredCommand *stored, Attach__Role role,
		 uint64_t offset, const InitRequest *first)
{
	Attach attach = ATTACH__INIT;

	attach.lane = stored->lane;
	attach.command = stored->command->id;
	attach.role = role;
	attach.offset = offset;
	return open_link(instance, INIT_REQUEST(ATTACH, attach, &attach), first);
}
