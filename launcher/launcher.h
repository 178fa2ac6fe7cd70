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
#include "policy/grants.h"
#include "policy/stored.h"
#include "proto/files.pb-c.h"
#include "proto/frame.h"
#include "proto/image.pb-c.h"
#include "proto/launcher.pb-c.h"

#include <poll.h>
#include <sched.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/stat.h>

#define MAX_REQUEST (256 * KIB)
#define MAX_FIRST_REQUEST MIB /* It may hold a template. */
#define PATIENCE_MS 10000     /* For a peer to finish one message. */
#define RELEASE_MS 60000      /* An unmount may have much to write. */

#define RECORD_VERSION 1

struct volume {
	int image; /* -1 in memory. */
	int mount;
	int shelf; /* A mount namespace; see volume_shelve(). */
};

#define NO_VOLUME          \
	{                  \
		-1, -1, -1 \
	}

/* A named workspace. */
struct named {
	const char *name;
	uint64_t size;
	struct volume volume;
};

/* What is mounted in the sandbox: a host folder, unless it has one of the last two. */
struct share {
	char *target;
	const Folder *folder; /* The admin's, or NULL for the caller's own. */
	bool writable;
	int fd; /* The caller's descriptor, and from share_prepare() on a detached mount. */
	const Loan *loan; /* In a lasting sandbox, how to find the caller's own. */
	int idmap;	  /* Only with a loan. */
	const struct named *named;
	const Bucket *bucket;
};

/* What the policy grants for this request. */
struct plan {
	struct policy_file file;
	struct grants grants;
	bool trusted; /* The caller is root or cubbyd, and may act for any tenant. */
	const Template *template;
	Spec *spec;
	Environment *environment;
	const Network *network; /* NULL for none. */
	const Image *image;	/* NULL for the host's system. */
	struct share shares[2 * (MAX_MOUNTS + MAX_SKILLS) + MAX_BUCKETS + MAX_WORKSPACES];
	size_t n_shares;
	struct named named[MAX_WORKSPACES], *workspace; /* The one that is its workspace, if any. */
	size_t n_named;
};

struct cgroups {
	bool v2;
	int root;      /* CGROUP_DIR */
	int init;      /* On v2, where init is born. */
	int buckets;   /* On v2, where their workers are. */
	int namespace; /* On v2, one whose root holds both init and the workload. */
	int oom_counter;
	struct frame_fds entries; /* Into the workload's cgroups, memory first. */
};

/* What one sandbox takes of the host and of its tenant's quotas. */
struct holding {
	char tenant[NAME_MAX_LENGTH + 1];
	uint64_t disk;
	int64_t placed_until_ns, gone_ns;
	uint16_t cpus[14], n_cpus; /* Beyond these, spreading the load matters little. */
	bool used;
};

struct census {
	const char *tenant;
	int64_t now_ns;
	uint64_t sandboxes, readers, stored, disk; /* The tenant's. */
	bool slots[MAX_SANDBOXES];
	uint16_t cpu_users[CPU_SETSIZE];
	int ending; /* A record whose keeper is about to free what it holds. */
};

#define MAX_REFUSALS 64

struct egress {
	struct frame_fds fds; /* For the broker, as proto/egress.proto lists them. */
	int broker, channel;  /* Its pidfd and socket, while it runs. */
	int64_t next_start, next_budget;
	ProtobufCBinaryData narrowing;
	bool narrowed; /* The broker has said that it applies. */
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

/* The second files worker is one that the sandbox pays for. */
enum { FILES_WORKER, CHARGED_WORKER, FETCH_WORKER, WORKERS };

struct buckets {
	Keys *keys;
	size_t count;
	int workers[MAX_BUCKETS], channels[MAX_BUCKETS];
};

/* Descriptors are -1 while there is no such thing. */
struct sandbox {
	struct caller caller;
	struct plan plan;
	Record record;
	struct cgroups cgroups;
	struct egress egress;
	struct buckets buckets;
	int proc; /* A procfs that nothing can have been mounted over. */
	int records, lasting, volumes, audit; /* Folders. */
	int record_fd, listener;
	int userns, netns;
	struct volume volume;
	const Stored *snapshot; /* What it is forked from, until its files are there. */
	struct volume origin;	/* That snapshot's. */
	pid_t net_helper;
	int init, workers[WORKERS]; /* Pidfds. */
	int init_channel;
	bool has_caller, held, frozen;
	int64_t expiry, lease_end; /* Deadlines. */
	uint64_t host_mark;	   /* Of what a warm sandbox has mounted. */
	Usage usage;
	int64_t started_ns; /* Up to when its run time has been counted; 0 while it is stopped. */
};

/* die.c */
void die_report_to(int socket, void (*clear_up)(enum error_code));
_Noreturn void die(enum error_code code, const char *format, ...) printf_like(2, 3);
int must(long result, const char *doing);
void *must_allocate(void *pointer);
char *must_format(const char *format, ...) printf_like(1, 2);

/* entry.c */
void entry_take_over(struct sandbox *sandbox, bool expect_start);

/* trust.c */
int trust_open_folder(const char *path, bool create);
int trust_open_policy(void);
int trust_open_disk(int dir, const char *name, int flags) must_check;
char *trust_keep_revision(int policy);
int trust_open_revision(const char *revision);
bool trust_is_current(const char *revision);

/* plan.c */
void plan_read(struct plan *plan, int policy);
void *plan_granted(const struct plan *plan, enum grant_kind kind, const char *name);
void plan_choose_tenant(struct plan *plan, const struct caller *caller, const char *name);
void plan_choose_template(struct plan *plan, const Create *create);
struct named *plan_add_named(struct plan *plan, const char *name);
void plan_sandbox(struct plan *plan, const Create *create, const struct frame_fds *loans);

/* query.c */
void query_answer(const Reply *reply, const struct frame_fds *fds);
void query_describe(struct plan *plan);
void query_explain(struct plan *plan, char *template);
void query_lend(const struct sandbox *sandbox, Grant *grant, const struct frame_fds *folders);
void query_survey(const struct sandbox *sandbox);

/* record.c */
void record_lock_all(struct sandbox *sandbox);
void record_unlock_all(const struct sandbox *sandbox);
Record *record_read(int fd);
bool record_try_lock(int fd);
int64_t record_gone_ns(const Record *record);
char *record_draw_id(void);
bool record_is_reader(const Record *record);
bool record_is_live(const struct sandbox *sandbox, const char *id);
void record_claim(struct sandbox *sandbox);
void record_claim_reader(struct sandbox *sandbox, const Stored *stored);
void record_assign(struct sandbox *sandbox);
bool record_find(struct sandbox *sandbox, const char *id, bool held, struct census *census);
int record_hold(struct sandbox *sandbox, bool held) must_check;
int record_update(struct sandbox *sandbox, Record__State state) must_check;
int record_sync(const struct sandbox *sandbox) must_check;
void record_remove(const struct sandbox *sandbox, const Record *record);
void record_discard(struct sandbox *sandbox, char *id);

/* census.c */
struct holding census_holding(const Record *record);
void census_take(struct sandbox *sandbox, struct census *census);
void census_admit(struct sandbox *sandbox, struct census *census);
bool census_wait_for_ending(const struct sandbox *sandbox, struct census *census);
bool census_wait_for_room(struct sandbox *sandbox);
void census_choose_cpus(const struct census *census, Record *record, uint32_t cpu_millis);

/* index.c */
int index_open(const struct sandbox *sandbox);
int index_begin(void);
void index_set(int *index, uint32_t slot, const struct holding *holding);
void index_seal(const struct sandbox *sandbox, int index);
int index_rename(const struct sandbox *sandbox, const Record *record, int from, const char *name);

/* cgroup.c */
int cgroup_open_root(struct cgroups *cgroups);
void cgroup_join_unit(const struct cgroups *cgroups);
void cgroup_choose(struct sandbox *sandbox);
void cgroup_create(struct sandbox *sandbox);
void cgroup_charge_worker(const struct cgroups *cgroups, int cgroup, bool born_there);
int cgroup_freeze(const struct cgroups *cgroups, const Record *record, bool frozen);
void cgroup_measure(const struct cgroups *cgroups, const Record *record, Usage *usage);
bool cgroup_remove(const struct cgroups *cgroups, const Record *record);
void cgroup_show(const struct sandbox *sandbox, int root);

/* ids.c */
#define FIRST_ID 0x70000000U /* Above what useradd and systemd hand out, and below 2^31. */
#define USER_ID 1000	     /* These two are inside the sandbox. */
#define BUCKET_ID 65533
#define GRANT_OWNER (FIRST_ID + 0xffff) /* No process has it. */
uid_t ids_owner(const Record *record);
uid_t ids_broker(const Record *record);
uid_t ids_on_host(const Record *record, uid_t inside);
void ids_act_as(uid_t id);
int ids_enter_namespace(void *sandbox) must_check;
int ids_map_namespace(const struct sandbox *sandbox, pid_t init);
int ids_make_named_mapping(const struct sandbox *sandbox);
int ids_make_mapping(const struct sandbox *sandbox, uid_t uid, gid_t gid);

/* mount.c */
#define MOUNT_WRITABLE (MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV)
#define MOUNT_READ_ONLY (MOUNT_WRITABLE | MOUNT_ATTR_RDONLY)
int mount_namespace(int proc);
int mount_leave_host(int proc);
void mount_pivot(int root);
void mount_return_to(int host);
int mount_new(const char *type, unsigned attributes, const char *format, ...) printf_like(3, 4);
int mount_clone(struct place source, uint64_t attributes, int idmap) must_check;
void mount_attach(int tree, struct place target);
void mount_bind(struct place source, struct place target, uint64_t attributes);
struct place mount_fixed_point(int root, const char *path, mode_t type);
int mount_point(int dir, const char *path, mode_t type);

/* disk.c */
/* By default the journal would not wait for a file's new blocks before it records its name. */
#define DURABLE "data=ordered,dioread_lock"
void disk_reserve(struct sandbox *sandbox, int image, uint64_t size);
void disk_shrink(int image, uint64_t size);
void disk_format(int image, const struct policy_file *file, uint64_t size, bool journalled);
int disk_reopen(const struct sandbox *sandbox, int fd, int flags) must_check;
void disk_copy(const struct sandbox *sandbox, int source, int image, uint64_t size);
int disk_lock(int image, int64_t patience_ms) must_check;
void disk_mount(struct volume *volume, const char *mode);
void disk_map_ids(const struct volume *volume, int userns);
int disk_sync(const struct volume *volume) must_check;
void disk_close(struct volume *volume);
int disk_release(const struct sandbox *sandbox, struct volume *volume, int64_t patience_ms)
	must_check;

/* volume.c */
void volume_create(struct sandbox *sandbox);
void volume_reopen(struct sandbox *sandbox);
int volume_open_part(const struct volume *volume, const char *name) must_check;
void volume_add_part(const struct sandbox *sandbox, const struct volume *volume, const char *name,
		     uid_t owner, mode_t mode);
void volume_lay_out(const struct sandbox *sandbox, const struct volume *volume);
const struct volume *volume_for_workspace(const struct sandbox *sandbox);
void volume_furnish(const struct sandbox *sandbox);
void volume_shelve(const struct sandbox *sandbox, struct volume *volume);
int volume_clone(const struct sandbox *sandbox, const struct volume *volume, const char *path);
int volume_release(struct sandbox *sandbox);
int volume_sync(struct sandbox *sandbox) must_check;
int volume_put_to_rest(struct sandbox *sandbox) must_check;

/* store.c */
#define SNAPSHOT STORED_KIND__SNAPSHOT
#define WORKSPACE STORED_KIND__WORKSPACE
const char *store_word(StoredKind kind);
char *store_file(StoredKind kind, const char *id);
int store_open_folder(const char *tenant, bool create);
void store_count(struct census *census);
Stored *store_open(const char *tenant, StoredKind kind, const char *id, int flags, int *ret_image);
Stored *store_take(struct sandbox *sandbox, StoredKind kind, const char *id, int flags, int *image);
Stored *store_require(Stored *found, StoredKind kind, const char *id, bool sound);
Stored store_describe(const struct sandbox *sandbox, StoredKind kind, const char *id);
int store_begin(struct sandbox *sandbox, const Stored *stored, uint64_t size);
void store_publish(struct sandbox *sandbox, Stored *stored, int image);

/* catalog.c */
void catalog_list(struct sandbox *sandbox, const StoredName *name, bool all_tenants);
void catalog_remove(struct sandbox *sandbox, const StoredName *name);
void catalog_open(struct sandbox *sandbox, const StoredName *name);

/* named.c */
int named_check(const struct sandbox *sandbox, struct error *err) must_check;
void named_mount(struct sandbox *sandbox);
int named_sync(const struct sandbox *sandbox) must_check;
void named_release(struct sandbox *sandbox);

/* snapshot.c */
Reply *snapshot_take(struct sandbox *sandbox, struct error *err) must_check;
void snapshot_choose(struct sandbox *sandbox);
bool snapshot_fits(const struct sandbox *sandbox);
void snapshot_restore(struct sandbox *sandbox);

/* image.c */
const Image *image_load(const Environment *environment, const char *id);
int image_mount(const struct sandbox *sandbox, int top, int volume);
void image_mount_home(const struct sandbox *sandbox, int home, int volume);

/* bucket.c */
void bucket_start_all(struct sandbox *sandbox);
int bucket_change_keys(const struct sandbox *sandbox) must_check;
void bucket_stop_all(struct sandbox *sandbox);

/* network.c */
void network_begin(struct sandbox *sandbox);
int network_await(struct sandbox *sandbox);
void network_enter(int netns, bool add_routes);
void network_load_rules(struct frame_fds *fds, const Network *network);

/* egress.c */
#define EGRESS_WATCHES 4
void egress_open(struct sandbox *sandbox, int netns);
int egress_narrow(struct sandbox *sandbox, ProtobufCBinaryData rules) must_check;
int64_t egress_watch(const struct sandbox *sandbox, struct pollfd events[EGRESS_WATCHES]);
void egress_attend(struct sandbox *sandbox, const struct pollfd events[EGRESS_WATCHES]);
void egress_drain(struct sandbox *sandbox);
void egress_close(struct sandbox *sandbox);

/* loan.c */
int loan_grant(const struct sandbox *sandbox, Grant *grant, const struct frame_fds *folders);
void loan_redeem(const struct sandbox *sandbox, Create *create, const struct frame_fds *fds);
int loan_open(const Loan *loan) must_check;

/* share.c */
void share_choose_owner(const struct sandbox *sandbox, const struct share *share, int folder,
			uid_t *ret_uid, gid_t *ret_gid);
int share_clone_loan(const struct share *share) must_check;
void share_prepare_all(struct sandbox *sandbox);
void share_close_all(struct sandbox *sandbox);
bool share_is_on_host(const struct share *share);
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
void root_finish(const struct sandbox *sandbox, int volume, struct root *root);

/* child.c */
pid_t child_start(struct lines *lines, uint64_t flags, int cgroup, int *ret_pidfd) must_check;
void child_send_away(pid_t child);
void child_tie(const struct lines *lines);
void child_drop_privileges(const struct lines *lines, uint64_t keep);
int child_await_exec(const struct lines *lines, struct error *err) must_check;
void child_lines_done(struct lines *lines);
void child_signal(int pidfd, int number);
void child_kill(int pidfd);
void child_reap(int *pidfd);

/* spawn.c */
int spawn_init(struct sandbox *sandbox, int volume);

/* workers.c */
int workers_start_files(struct sandbox *sandbox, bool writing, struct error *err) must_check;
void workers_mend_workspace(struct sandbox *sandbox);
void workers_copy(const struct sandbox *sandbox, const FilesCopy *copy, struct frame_fds *folders,
		  bool charged);
int workers_start_fetch(struct sandbox *sandbox, struct error *err) must_check;
int workers_start_bucket(const struct sandbox *sandbox, int *ret_pidfd);
void workers_stop(struct sandbox *sandbox);
int workers_start_broker(struct sandbox *sandbox, struct error *err) must_check;

/* audit.c */
int audit_append(const struct sandbox *sandbox, AuditRecord entry, const char *source);
void audit_create(const struct sandbox *sandbox);
void audit_removal(const struct sandbox *sandbox, const StoredName *name);
void audit_event(const struct sandbox *sandbox, const char *operation, const char *outcome);

/* usage.c */
void usage_count_time(struct sandbox *sandbox);
void usage_measure(struct sandbox *sandbox);
void usage_record(struct sandbox *sandbox);

/* lasting.c */
void lasting_prepare(struct sandbox *sandbox);
void lasting_mount(struct sandbox *sandbox);
void lasting_hold(struct sandbox *sandbox, const char *tenant, const Hold *hold);
int lasting_settle(struct sandbox *sandbox) must_check;
int lasting_start(struct sandbox *sandbox, bool *ret_answered) must_check;
int lasting_freeze(struct sandbox *sandbox, const Freeze *freeze) must_check;

/* requests.c */
void requests_announce(const struct sandbox *sandbox);
void requests_serve(struct sandbox *sandbox);

/* keeper.c */
void keeper_serve(struct sandbox *sandbox);
int keeper_listen(struct sandbox *sandbox) must_check;
void keeper_hand_over(const struct sandbox *sandbox);
void keeper_hang_up(struct sandbox *sandbox);
void keeper_stop(struct sandbox *sandbox);
int keeper_keep(struct sandbox *sandbox, int64_t since_ns) must_check;
void keeper_end(struct sandbox *sandbox);
