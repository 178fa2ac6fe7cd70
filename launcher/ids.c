/*
 * Host ids and user namespaces. Slot N has 65,536 ids for its workload, and two more that no
 * process in the sandbox can name: one owns its user namespace and runs its init, and one runs its
 * broker.
 */
#include "common/process.h"
#include "launcher/launcher.h"

#include <sys/fsuid.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#define IDS_EACH 65536U

/* The kernel charges these to the namespace's owner as well, which is why each has its own. */
static const struct {
	const char *path, *value;
} caps[] = {
	{ "sys/user/max_user_namespaces", "0" },
	{ "sys/user/max_inotify_instances", "128" },
	{ "sys/user/max_inotify_watches", "131072" },
};

uid_t ids_owner(const Record *record)
{
	return FIRST_ID + record->slot;
}

uid_t ids_broker(const Record *record)
{
	return FIRST_ID + IDS_EACH / 2 + record->slot;
}

uid_t ids_on_host(const Record *record, uid_t inside)
{
	return FIRST_ID + (record->slot + 1) * IDS_EACH + inside;
}

/* Makes files as this host id from now on. Capabilities stay. */
void ids_act_as(uid_t id)
{
	(void)setfsgid(id);
	(void)setfsuid(id);
	errno = EPERM;
	must((uid_t)setfsuid((uid_t)-1) == id && (gid_t)setfsgid((gid_t)-1) == id ? 0 : -1,
	     "change ids");
	must(prctl(PR_SET_DUMPABLE, 0, 0, 0, 0), "stay non-dumpable");
}

/* Moves this process into a new user namespace, as its owner. Returns 0 or an errno. */
int ids_enter_namespace(void *context)
{
	const struct sandbox *sandbox = context;

	if (process_become(ids_owner(&sandbox->record)) < 0 || unshare(CLONE_NEWUSER) < 0)
		return errno;
	for (size_t i = 0; i < ARRAY_LEN(caps); i++)
		if (fs_write_text(sandbox->proc, caps[i].path, "%s", caps[i].value) < 0)
			return errno;
	return 0;
}

/* Gives a child's namespace its ids, and returns it. A child's pid is safe until it is reaped. */
static int map(int proc, pid_t child, const char *users, const char *groups)
{
	auto_free char *name = must_format("%d", child);
	auto_close int dir = fs_open_beneath(proc, name, O_PATH, 0);

	must(fs_write_text(dir, "uid_map", "%s", users), "map user ids");
	must(fs_write_text(dir, "gid_map", "%s", groups), "map group ids");
	return must(openat(dir, "ns/user", O_RDONLY | O_CLOEXEC), "open the user namespace");
}

/* A helper makes the namespace and exits. Until it is reaped, /proc still leads to it. */
static int make(const struct sandbox *sandbox, const char *users, const char *groups)
{
	_Alignas(16) char stack[32 * KIB];
	pid_t helper = must(clone(ids_enter_namespace, stack + sizeof stack,
				  CLONE_VM | CLONE_VFORK | CLONE_FILES | SIGCHLD, (void *)sandbox),
			    "make a user namespace");
	int userns = map(sandbox->proc, helper, users, groups);
	siginfo_t end;

	must(waitid(P_PID, (id_t)helper, &end, WEXITED), "make a user namespace");
	errno = end.si_status;
	must(errno ? -1 : 0, "cap the user namespace");
	return userns;
}

/* The sandbox's namespace: init's, or with 0 a new one. */
int ids_map_namespace(const struct sandbox *sandbox, pid_t init)
{
	auto_free char *all = must_format("0 %u %u", ids_on_host(&sandbox->record, 0), IDS_EACH);

	return init ? map(sandbox->proc, init, all, all) : make(sandbox, all, all);
}

/* A named workspace stores whoever uses it as USER_ID. So for root, those two change places. */
int ids_make_named_mapping(const struct sandbox *sandbox)
{
	const uid_t first = ids_on_host(&sandbox->record, 0), user = sandbox->record.uid;
	auto_free char *all =
		must_format("0 %u 1\n1 %u %u\n%u %u 1\n%u %u %u", first + USER_ID - user, first + 1,
			    USER_ID - 1, USER_ID, first + user, USER_ID + 1, first + USER_ID + 1,
			    IDS_EACH - USER_ID - 1);

	return make(sandbox, all, all);
}

/* For an idmapped mount on which the sandbox's user is this one host user, and nobody else. */
int ids_make_mapping(const struct sandbox *sandbox, uid_t uid, gid_t gid)
{
	const uid_t user = ids_on_host(&sandbox->record, sandbox->record.uid);
	auto_free char *users = must_format("%u %u 1", uid, user);
	auto_free char *groups = must_format("%u %u 1", gid, user);

	return make(sandbox, users, groups);
}
