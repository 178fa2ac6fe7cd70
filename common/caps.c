#include "common/caps.h"

#include <cap-ng.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

/* Not through libcap-ng, which drops every one in turn, and parses /proc before and after. */
static int narrow_bounding_set(uint64_t keep)
{
	int held;

	for (unsigned cap = 0; (held = prctl(PR_CAPBSET_READ, cap, 0, 0, 0)) >= 0; cap++)
		if (held && !(keep & CAP_BIT(cap)) && prctl(PR_CAPBSET_DROP, cap, 0, 0, 0) < 0)
			return -1;
	return errno == EINVAL ? 0 : -1; /* Past the last that this kernel knows. */
}

/* The kernel keeps the ambient set within these. */
static bool holds_exactly(uint64_t keep)
{
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	const uint32_t low = (uint32_t)keep, high = (uint32_t)(keep >> 32);
	const struct __user_cap_data_struct wanted[] = { { low, low, low }, { high, high, high } };
	struct __user_cap_data_struct held[ARRAY_LEN(wanted)];

	return syscall(SYS_capget, &header, held) == 0 && memcmp(held, wanted, sizeof held) == 0;
}

int caps_keep_only(uint64_t keep)
{
	const capng_type_t sets = CAPNG_EFFECTIVE | CAPNG_PERMITTED | CAPNG_INHERITABLE;

	if (narrow_bounding_set(keep) < 0)
		return -1;
	capng_setpid(0); /* This thread: libcap-ng remembers an old id across a raw clone(). */
	capng_clear(CAPNG_SELECT_CAPS);
	for (unsigned cap = 0; cap < 64; cap++)
		if ((keep & CAP_BIT(cap)) && capng_update(CAPNG_ADD, sets, cap) < 0)
			return -1;
	if (capng_apply(CAPNG_SELECT_CAPS) < 0 || !holds_exactly(keep)) {
		errno = EPERM;
		return -1;
	}
	for (unsigned cap = 0; cap < 64; cap++)
		if ((keep & CAP_BIT(cap)) &&
		    prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, cap, 0, 0) < 0)
			return -1;
	return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
}
