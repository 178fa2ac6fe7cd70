#include "common/caps.h"

#include <cap-ng.h>
#include <sys/prctl.h>

#define ALL_SETS \
	(CAPNG_EFFECTIVE | CAPNG_PERMITTED | CAPNG_INHERITABLE | CAPNG_BOUNDING_SET | CAPNG_AMBIENT)

/* Asks the kernel again: libcap-ng goes on after some of its calls fail. */
static bool holds_exactly(uint64_t keep)
{
	if (capng_get_caps_process() < 0)
		return false;
	for (unsigned cap = 0; cap < 64; cap++) {
		int bounded = prctl(PR_CAPBSET_READ, cap, 0, 0, 0);
		int wanted = (keep & CAP_BIT(cap)) != 0;

		if (bounded < 0)
			return cap > CAP_CHECKPOINT_RESTORE; /* The last that Linux 6.1 knows. */
		if (bounded != wanted || capng_have_capability(CAPNG_EFFECTIVE, cap) != wanted ||
		    capng_have_capability(CAPNG_PERMITTED, cap) != wanted ||
		    capng_have_capability(CAPNG_INHERITABLE, cap) != wanted ||
		    capng_have_capability(CAPNG_AMBIENT, cap) != wanted)
			return false;
	}
	return true;
}

int caps_keep_only(uint64_t keep)
{
	capng_setpid(gettid()); /* libcap-ng remembers the id across a raw clone(). */
	capng_clear(CAPNG_SELECT_ALL);
	for (unsigned cap = 0; cap < 64; cap++)
		if ((keep & CAP_BIT(cap)) && capng_update(CAPNG_ADD, ALL_SETS, cap) < 0)
			return -1;
	if (capng_apply(CAPNG_SELECT_ALL) < 0 || !holds_exactly(keep)) {
		errno = EPERM;
		return -1;
	}
	return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
}
