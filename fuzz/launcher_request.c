/*
 * A caller's request, from its bytes to a plan, which must hold nothing that was not granted.
 * The first byte chooses the caller. This file stands in for launcher/die.c.
 */
#include "launcher/launcher.h"

#include <assert.h>
#include <setjmp.h>
#include <stdarg.h>

#define ALICE 1001
#define BOB 1002
#define STAFF 50

/* A message's fields: the constant ones, then those given. */
#define NEW(Type, type, ...) \
	(&(Type){ .base = PROTOBUF_C_MESSAGE_INIT(&type##__descriptor), __VA_ARGS__ })
#define LIST(field, Type, ...) \
	.field = (Type[]){ __VA_ARGS__ }, .n_##field = ARRAY_LEN(((Type[]){ __VA_ARGS__ }))
#define ENVIRONMENT(title) \
	NEW(Environment, environment, .name = (title), .home = "/home/u", .workdir = "/srv/work")

/* Only the tenant `wide`, and root, may use what is called "secret", or write to "open". */
static Policy *policy = NEW(
	Policy, policy,
	LIST(specs, Spec *, NEW(Spec, spec, .name = "open"), NEW(Spec, spec, .name = "secret")),
	LIST(environments, Environment *, ENVIRONMENT("open"), ENVIRONMENT("secret")),
	LIST(host_folders, Folder *, NEW(Folder, folder, .name = "open"),
	     NEW(Folder, folder, .name = "secret")),
	LIST(skills, Folder *, NEW(Folder, folder, .name = "open"),
	     NEW(Folder, folder, .name = "secret")),
	LIST(templates, Template *,
	     NEW(Template, template, .name = "open", .spec = "open", .environment = "open",
		 LIST(skills, char *, "open"),
		 LIST(mounts, Mount *, NEW(Mount, mount, .folder = "open", .target = "/data/a"))),
	     NEW(Template, template, .name = "secret", .spec = "secret", .environment = "secret",
		 LIST(mounts, Mount *,
		      NEW(Mount, mount, .folder = "open", .target = "/data/a", .writable = true)))),
	LIST(tenants, Tenant *,
	     NEW(Tenant, tenant, .name = "narrow", LIST(uids, uint32_t, ALICE),
		 LIST(gids, uint32_t, STAFF), LIST(specs, char *, "open"),
		 LIST(environments, char *, "open"), LIST(templates, char *, "open"),
		 LIST(skills, char *, "open"), LIST(host_folders, char *, "open")),
	     NEW(Tenant, tenant, .name = "wide", LIST(uids, uint32_t, BOB),
		 LIST(specs, char *, "secret"), LIST(environments, char *, "secret"),
		 LIST(templates, char *, "secret"), LIST(skills, char *, "secret"))));

static const struct caller callers[] = {
	{ 0, 0 },	 { ALICE, ALICE }, { BOB, BOB, (gid_t[]){ STAFF }, 1 },
	{ 1003, STAFF }, { 1004, 1004 },
};

static jmp_buf refused;

/* The launcher frees none of these, since it exits. */
static void *allocations[4 * (MAX_MOUNTS + MAX_SKILLS)];
static size_t n_allocations;

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

void die(enum error_code code, const char *format, ...)
{
	struct error err;
	va_list args;

	va_start(args, format);
	(void)vsnprintf(err.message, sizeof err.message, format, args);
	va_end(args);
	assert(code == ERR_INVALID_ARGUMENT || code == ERR_DENIED || code == ERR_NOT_FOUND);
	longjmp(refused, 1);
}

int must(long result, const char *doing)
{
	assert(result >= 0 && doing);
	return (int)result;
}

void *must_allocate(void *pointer)
{
	assert(pointer && n_allocations < ARRAY_LEN(allocations));
	return allocations[n_allocations++] = pointer;
}

char *must_format(const char *format, ...)
{
	char *text = NULL;
	va_list args;

	va_start(args, format);
	must(vasprintf(&text, format, args), "format a name");
	va_end(args);
	return must_allocate(text);
}

static void check_relative(const char *path)
{
	const char *end = strchr(path, '\0');

	assert(end - path <= TARGET_MAX_LENGTH);
	for (const char *part = path; part <= end; part += strcspn(part, "/") + 1)
		assert(strspn(part, ".") < strcspn(part, "/") || strcspn(part, "/") > 2);
}

static void check_target(const char *target)
{
	static const char *const covered[] = { "/etc/passwd", "/proc/1",   "/usr/bin",	"/dev/null",
					       "/tmp/file",   "/skills/x", "/home/u/x", ROOT_INIT };
	const char *end = strchr(target, '\0');

	assert(target[0] == '/' && end - target <= TARGET_MAX_LENGTH);
	check_relative(target + 1);
	for (size_t i = 0; i < ARRAY_LEN(covered); i++)
		assert(!starts_with(covered[i], target) || covered[i][end - target] != '/' ||
		       streq(target, "/home/u"));
}

/* Root makes these folders, and the files worker's setup has room for only so many mounts. */
static void check_template(const Template *template)
{
	assert(template->n_buckets <= MAX_BUCKETS);
	assert(template->n_mounts <= MAX_MOUNTS && template->n_layout <= MAX_LAYOUT &&
	       template->n_read_only <= MAX_READ_ONLY && template->n_file_rules <= MAX_FILE_RULES);
	for (size_t i = 0; i < template->n_layout; i++)
		check_relative(template->layout[i]);
	for (size_t i = 0; i < template->n_read_only; i++) {
		check_relative(template->read_only[i]);
		assert(!strchr(template->read_only[i], '/'));
	}
	for (size_t i = 0; i < template->n_variables; i++)
		assert(*template->variables[i]->name && !strchr(template->variables[i]->name, '='));
}

/* Root opens files by these names, and mounts each once. */
static void check_named(const struct plan *plan, const Create *create)
{
	size_t uses = plan->workspace != NULL;

	assert(plan->n_named == create->n_workspaces && plan->n_named <= MAX_WORKSPACES);
	assert(!plan->workspace || !*create->snapshot);
	for (size_t i = 0; i < plan->n_named; i++) {
		check_relative(plan->named[i].name);
		assert(!strchr(plan->named[i].name, '/') &&
		       strlen(plan->named[i].name) <= NAME_MAX_LENGTH);
		for (size_t j = 0; j < i; j++)
			assert(!streq(plan->named[i].name, plan->named[j].name));
	}
	for (const struct share *share = plan->shares; share < plan->shares + plan->n_shares;
	     share++) {
		const bool at_workdir = streq(share->target, plan->environment->workdir);

		uses += share->named != NULL;
		assert(!at_workdir || !(plan->workspace || share->named || share->bucket));
	}
	assert(uses == plan->n_named);
}

static void check_plan(const struct plan *plan, const struct caller *caller)
{
	const bool trusted = policy->local_tenants || caller->uid == 0 || caller->uid == BOB;

	assert(trusted || (caller->uid != 1004 && streq(plan->grants.tenant, "narrow")));
	assert(trusted ||
	       (streq(plan->spec->name, "open") && streq(plan->environment->name, "open")));
	assert(caller->uid == 0 || !streq(plan->grants.tenant, "root"));
	assert(plan->trusted == (caller->uid == 0));
	check_template(plan->template);
	for (size_t i = 0; i < plan->n_shares; i++) {
		const struct share *share = &plan->shares[i];

		if (share->folder)
			assert(share->writable ? trusted && share->folder == policy->host_folders[0]
					       : trusted || streq(share->folder->name, "open"));
		if (!share->folder || !starts_with(share->target, SKILLS_DIR "/"))
			check_target(share->target);
		for (size_t j = 0; j < plan->n_shares; j++)
			assert(i == j || !rule_path_within(share->target, plan->shares[j].target));
	}
}

static void make_plan(const Request *request, const struct caller *caller)
{
	struct plan plan = { .file.policy = policy };
	struct frame_fds loans = { 0 };

	plan_choose_tenant(&plan, caller, request->tenant);
	assert(rule_name_ok(plan.grants.tenant));
	if (request->operation_case != REQUEST__OPERATION_CREATE)
		return;
	while (loans.count < request->create->n_loans && loans.count < FRAME_MAX_FDS)
		loans.fd[loans.count++] = -1;
	plan_sandbox(&plan, request->create, &loans);
	check_plan(&plan, caller);
	check_named(&plan, request->create);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	Request *const request = size > 0 ? request__unpack(NULL, size - 1, data + 1) : NULL;

	if (!request)
		return 0;
	policy->local_tenants = data[0] >= 128;
	if (setjmp(refused) == 0)
		make_plan(request, &callers[data[0] % ARRAY_LEN(callers)]);
	request__free_unpacked(request, NULL);
	while (n_allocations > 0)
		free(allocations[--n_allocations]);
	return 0;
}
