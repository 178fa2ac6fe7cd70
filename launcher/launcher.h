/*
 * The launcher: all of Cubby that runs as root. It distrusts its caller, takes only names from it,
 * and runs no other program as root. main.c has the order of the steps; each file below is one.
 *
 * A step succeeds or calls die(), which clears up and tells the caller why. So the functions here
 * return no errors, except where a failure must not cost a finished job its workspace.
 */
#pragma once

#include "common/fs.h"
#include "common/paths.h"
#include "policy/file.h"
#include "policy/rules.h"
#include "proto/frame.h"
#include "proto/launcher.pb-c.h"

#include <poll.h>
#include <sched.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/stat.h>

#define MAX_SANDBOXES 4000
#define MAX_REQUEST (256 * KIB)
#define PATIENCE_MS 10000 /* For a peer to finish one message. */
#define ID_LENGTH 16

struct caller {
	uid_t uid;
	gid_t gid;
	gid_t *groups;
	int n_groups;
};

/* A host folder on its way into the sandbox. */
struct share {
	char *target;
	const Folder *folder; /* The admin's, or NULL for the caller's own. */
	bool writable;
	int fd; /* The caller's descriptor, and from share_prepare() on a detached mount. */
};

/* What the policy grants for this request. */
struct plan {
	struct policy_file file;
	Tenant tenant;
	bool granted_everything;
	const Template *template;
	Spec *spec;
	Environment *environment;
	const Network *network; /* NULL for none. */
	struct share shares[2 * (MAX_MOUNTS + MAX_SKILLS)];
	size_t n_shares;
};

struct cgroups {
	bool v2;
	int root;      /* CGROUP_DIR */
	int init;      /* On v2, where init is born. */
	int namespace; /* On v2, one whose root holds both init and the workload. */
	int oom_counter;
	struct frame_fds entries; /* Into the workload's cgroups, memory first. */
};

#define MAX_REFUSALS 64

struct egress {
	struct frame_fds fds; /* For the broker, as proto/egress.proto lists them. */
	int broker, channel;  /* Its pidfd and socket, while it runs. */
	int64_t next_start;
	AuditRecord *refusals[MAX_REFUSALS];
	size_t n_refusals;
	struct {
		uint64_t bytes, unrecorded;
	} audited[2]; /* The rest, and connections that were made. */
};

/* Socket pairs to a child: [0] is the keeper's end and [1] the child's. */
struct lines {
	int setup[2], channel[2];
};

#define NO_LINES               \
	{                      \
		{ -1, -1 },    \
		{              \
			-1, -1 \
		}              \
	}
#define auto_lines __attribute__((cleanup(child_lines_done)))

/* A descriptor, or a fixed path from one through folders that root alone can change. */
struct place {
	int dir;
	const char *path;
};

#define AT(fd) ((struct place){ fd, "" })
#define ON_HOST(path) ((struct place){ AT_FDCWD, path })
#define IN_ROOT(root, path) ((struct place){ root, &(path)[1] })

/* Descriptors are -1 while there is no such thing. */
struct sandbox {
	struct caller caller;
	struct plan plan;
	Record record;
	struct cgroups cgroups;
	struct egress egress;
	int proc;		     /* A procfs that nothing can have been mounted over. */
	int records, volumes, audit; /* Folders. */
	int record_fd, listener;
	int userns, netns, image, volume;
	pid_t net_helper;
	int init, worker; /* Pidfds. */
};

/* die.c */
void die_report_to(int socket, void (*clear_up)(enum error_code));
_Noreturn void die(enum error_code code, const char *format, ...) printf_like(2, 3);
int must(long result, const char *doing);
void *must_allocate(void *pointer);
char *must_format(const char *format, ...) printf_like(1, 2);

/* entry.c */
void entry_take_over(struct sandbox *sandbox);

/* trust.c */
int trust_open_folder(const char *path, bool create);
int trust_open_policy(void);

/* plan.c */
bool plan_caller_in_group(const struct caller *caller, gid_t gid);
void plan_choose_tenant(struct plan *plan, const struct caller *caller, const char *name);
void plan_choose_template(struct plan *plan, const Create *create);
void plan_sandbox(struct plan *plan, const Create *create, const struct frame_fds *loans);

/* record.c */
void record_claim(struct sandbox *sandbox);
bool record_find_kept(struct sandbox *sandbox, const char *id);
bool record_wait_for_room(struct sandbox *sandbox);
int record_update(struct sandbox *sandbox, Record__State state) must_check;
void record_remove(const struct sandbox *sandbox, const Record *record);

/* cgroup.c */
int cgroup_open_root(struct cgroups *cgroups);
void cgroup_choose(struct sandbox *sandbox);
void cgroup_create(struct sandbox *sandbox);
void cgroup_charge_worker(const struct cgroups *cgroups, bool born_there);
bool cgroup_remove(const struct cgroups *cgroups, const Record *record);
void cgroup_show(const struct sandbox *sandbox, int root);

/* ids.c */
uid_t ids_owner(const Record *record);
uid_t ids_broker(const Record *record);
uid_t ids_on_host(const Record *record, uid_t inside);
void ids_act_as(uid_t id);
int ids_enter_namespace(void *sandbox) must_check;
int ids_map_namespace(const struct sandbox *sandbox, pid_t init);
int ids_make_mapping(const struct sandbox *sandbox, uid_t uid, gid_t gid);

/* mount.c */
#define MOUNT_WRITABLE (MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV)
#define MOUNT_READ_ONLY (MOUNT_WRITABLE | MOUNT_ATTR_RDONLY)
int mount_new(const char *type, unsigned attributes, const char *format, ...) printf_like(3, 4);
int mount_clone(struct place source, uint64_t attributes, int idmap) must_check;
void mount_attach(int tree, struct place target);
void mount_bind(struct place source, struct place target, uint64_t attributes);
struct place mount_fixed_point(int root, const char *path, mode_t type);
int mount_point(int dir, const char *path, mode_t type);

/* volume.c */
void volume_create(struct sandbox *sandbox);
void volume_lay_out(const struct sandbox *sandbox);
void volume_reopen(struct sandbox *sandbox);
int volume_put_to_rest(const struct sandbox *sandbox) must_check;

/* network.c */
void network_begin(struct sandbox *sandbox);
int network_await(struct sandbox *sandbox);
void network_enter(int netns, bool add_routes);
void network_load_rules(struct frame_fds *fds, const Network *network);

/* egress.c */
#define EGRESS_WATCHES 4
void egress_open(struct sandbox *sandbox, int netns);
int64_t egress_watch(const struct egress *egress, struct pollfd events[EGRESS_WATCHES]);
void egress_attend(struct sandbox *sandbox, const struct pollfd events[EGRESS_WATCHES]);
void egress_drain(struct sandbox *sandbox);
void egress_close(struct sandbox *sandbox);

/* share.c */
void share_prepare(const struct sandbox *sandbox, struct share *share);
void share_attach(const struct share *share, int root);

/* root.c */
#define HOSTNAME "cubby"
#define ROOT_INIT "/run/cubby/cubby-init"
#define ROOT_EMPTY_FILE "/run/cubby/empty"
#define ROOT_EMPTY_FOLDER "/run/cubby/void"
#define ROOT_DEAD_SOCKET "/run/cubby/socket"
struct root {
	int fd;
	int host; /* The mount namespace that the keeper goes back to. */
};
struct root root_begin(const struct sandbox *sandbox);
void root_add_proc(int root);
void root_add_system(const struct sandbox *sandbox, int root);
void root_add_workspace(const struct sandbox *sandbox, int root);
void root_finish(struct root *root);

/* child.c */
pid_t child_start(struct lines *lines, uint64_t flags, int cgroup, int *ret_pidfd) must_check;
void child_send_away(pid_t child);
void child_drop_privileges(const struct lines *lines, uint64_t keep);
int child_await_exec(const struct lines *lines, struct error *err) must_check;
void child_lines_done(struct lines *lines);
void child_kill(int pidfd);
void child_reap(int *pidfd);

/* spawn.c */
int spawn_init(struct sandbox *sandbox);

/* workers.c */
int workers_start_files(struct sandbox *sandbox, bool writing, struct error *err) must_check;
int workers_start_broker(struct sandbox *sandbox, struct error *err) must_check;

/* audit.c */
int audit_append(const struct sandbox *sandbox, AuditRecord entry, const char *source);
void audit_create(const struct sandbox *sandbox);
void audit_event(const struct sandbox *sandbox, const char *operation, const char *outcome);

/* keeper.c */
void keeper_announce(const struct sandbox *sandbox, int init_channel);
void keeper_serve(struct sandbox *sandbox);
void keeper_hand_over(const struct sandbox *sandbox);
void keeper_end(struct sandbox *sandbox);
