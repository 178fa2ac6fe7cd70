/* From YAML text to the checked policy, or to the messages. */
#include "policy/compiler/model.h"
#include "policy/file.h"
#include "policy/rules.h"
#include "policy/verdict.h"
#include "proto/frame.h"

#undef fail /* cmocka has its own. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#define MINUTE_MS UINT64_C(60000)
#define HOUR_MS (60 * MINUTE_MS)

/* Each puts what it is given at the start of line 2. */
#define TOP(keys) "{version: 1,\n" keys "}"
#define SPEC(keys) "{version: 1, specs: {s: {\n" keys "}}}"
#define NETWORK(keys) "{version: 1, specs: {s: {network: {\n" keys "}}}}"
#define ENVIRONMENT(keys) "{version: 1, environments: {e: {\n" keys "}}}"
#define DEFINED                                                                    \
	"{version: 1, specs: {s: {}}, environments: {e: {workdir: /work/space}}, " \
	"host_folders: {f: /usr/share}, skills: {k: /usr/share}, "
#define TEMPLATE(keys) DEFINED "templates: {t: {spec: s, environment: e,\n" keys "}}}"
#define BUCKET(keys) DEFINED "templates: {t: {spec: s, environment: e, mounts: [{\n" keys "}]}}}"
#define TENANT(keys) DEFINED "tenants: {a: {\n" keys "}}}"

static struct arena arena;
static char *messages;

static Policy *compile_bytes(const char *text, size_t size)
{
	struct source source = { &arena, "p", text, size };
	Policy *policy = model_read(&source);
	size_t length;
	FILE *out;

	free(messages);
	out = open_memstream(&messages, &length);
	source_print_problems(&source, out);
	assert_int_equal(fclose(out), 0);
	assert_int_equal(policy != NULL, length == 0);
	return policy;
}

static Policy *accepted(const char *text)
{
	Policy *policy = compile_bytes(text, strlen(text));

	assert_string_equal(messages, "");
	return policy;
}

/* There must be one message alone: a mistake draws no others after it. */
static void refused(const char *text, const char *place, const char *words)
{
	if (compile_bytes(text, strlen(text)) ||
	    !starts_with(messages, arena_printf(&arena, "p:%s", place)) ||
	    !strstr(messages, words) || strchr(messages, '\n')[1] != '\0')
		fail_msg("%.300s\nshould give '%s' at %s, not:\n%.900s", text, words, place,
			 messages);
}

/* Copies of a text, in which a # becomes 0, 1, 2 and so on. */
static char *repeat(const char *format, int count)
{
	auto_free char *text = NULL;
	const char *hole = strchr(format, '#');
	size_t length;
	FILE *out = open_memstream(&text, &length);

	for (int i = 0; i < count; i++)
		if (hole)
			(void)fprintf(out, "%.*s%d%s", (int)(hole - format), format, i, hole + 1);
		else
			(void)fputs(format, out);
	assert_int_equal(fclose(out), 0);
	return arena_printf(&arena, "%s", text);
}

static void defaults(void **state)
{
	const Policy *policy =
		accepted("version: 1\nspecs:\n  s:\nenvironments: {e: ~}\ntenants:\n");
	const Spec *spec = policy->specs[0];
	const Environment *environment = policy->environments[0];

	(void)state;
	assert_string_equal(spec->name, "s");
	assert_int_equal(spec->cpu_millis, 1000);
	assert_int_equal(spec->memory, GIB);
	assert_int_equal(spec->pids, 512);
	assert_int_equal(spec->disk, 2 * GIB);
	assert_false(spec->in_memory || spec->audit_arguments || spec->public_ports);
	assert_int_equal(spec->command_timeout_ms, 10 * MINUTE_MS);
	assert_int_equal(spec->lifetime_ms, HOUR_MS);
	assert_int_equal(spec->max_lifetime_ms, 24 * HOUR_MS);
	assert_int_equal(spec->retention_ms, 24 * HOUR_MS);
	assert_int_equal(spec->max_import, 2 * GIB);
	assert_int_equal(spec->max_export, 2 * GIB);
	assert_int_equal(spec->idle_timeout_ms, 15 * MINUTE_MS);
	assert_int_equal(spec->warm, 0);
	assert_int_equal(spec->max_transfer, 64 * MIB);
	assert_int_equal(policy->audit_retention_ms, 90 * 24 * HOUR_MS);
	assert_int_equal(policy->audit_size, 256 * MIB);
	assert_string_equal(environment->user, "sandbox");
	assert_int_equal(environment->uid, 1000);
	assert_string_equal(environment->home, "/home/sandbox");
	assert_string_equal(environment->workdir, "/workspace");
	assert_false(policy->local_tenants);
	assert_int_equal(policy->n_tenants, 0);
}

static void spec_values(void **state)
{
	const Spec *spec = accepted(SPEC("cpu: '0.29', memory: 1.5 GB, pids: \"064\", disk: 10M, "
					 "retention: 0, max_import: 3k, max_export: 5KiB, "
					 "audit_arguments: Yes, public_ports: true"))
				   ->specs[0];

	(void)state;
	assert_int_equal(spec->cpu_millis, 290);
	assert_int_equal(spec->memory, 1500000000);
	assert_int_equal(spec->pids, 64);
	assert_int_equal(spec->disk, 2441 * 4096);
	assert_int_equal(spec->retention_ms, 0);
	assert_int_equal(spec->max_import, 3000);
	assert_int_equal(spec->max_export, 5120);
	assert_true(spec->audit_arguments && spec->public_ports);

	spec = accepted(SPEC("storage: memory, memory: 64MiB"))->specs[0];
	assert_true(spec->in_memory);
	assert_int_equal(spec->disk, 32 * MIB);
	assert_int_equal(spec->max_export, 32 * MIB);
	accepted(SPEC("storage: memory, memory: 64MiB, disk: 32MiB"));
	accepted(SPEC("cpu: 0.01, memory: 16MiB, pids: 1, disk: 1MiB"));
	accepted(SPEC("cpu: 4096, memory: 16TiB, pids: 4194304, disk: 8TiB"));
}

static void lifetimes_give_way(void **state)
{
	static const struct {
		const char *text;
		uint64_t lifetime_minutes, max_minutes;
	} rows[] = {
		{ SPEC("command_timeout: 3h"), 180, 1440 },
		{ SPEC("command_timeout: 2d"), 2880, 2880 },
		{ SPEC("command_timeout: 3h, max_lifetime: 2h"), 120, 120 },
		{ SPEC("max_lifetime: 5m"), 5, 5 },
		{ SPEC("lifetime: 1m"), 1, 1440 },
		{ SPEC("lifetime: 3d"), 4320, 4320 },
		{ SPEC("lifetime: 2h, max_lifetime: 2h"), 120, 120 },
	};

	(void)state;
	for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
		const Spec *spec = accepted(rows[i].text)->specs[0];

		assert_int_equal(spec->lifetime_ms, rows[i].lifetime_minutes * MINUTE_MS);
		assert_int_equal(spec->max_lifetime_ms, rows[i].max_minutes * MINUTE_MS);
	}
}

static void users_and_homes(void **state)
{
	const Environment *root = accepted(ENVIRONMENT("user: root"))->environments[0];
	const Environment *dev =
		accepted(ENVIRONMENT("user: dev, workdir: /home/dev/"))->environments[0];

	(void)state;
	assert_int_equal(root->uid, 0);
	assert_string_equal(root->home, "/root");
	assert_int_equal(dev->uid, 1000);
	assert_string_equal(dev->home, "/home/dev");
	assert_string_equal(dev->workdir, "/home/dev");
}

static void template_values(void **state)
{
	const Template *template =
		accepted(
			TEMPLATE(
				"description: Résumés, layout: [b/c/, a], read_only: [a/], "
				"env: {A: 1.10, B: no, C: '', D: 'null', E: !!str ~, "
				"NULL: {default: 010, configurable: true}}, skills: [k], "
				"mounts: [{folder: f, target: /data/}, {folder: f, target: /data2}]"))
			->templates[0];
	static const char *const values[] = { "1.10", "no", "", "null", "~", "010" };

	(void)state;
	assert_string_equal(template->description, "Résumés");
	assert_string_equal(template->spec, "s");
	assert_string_equal(template->environment, "e");
	assert_int_equal(template->n_variables, ARRAY_LEN(values));
	for (size_t i = 0; i < ARRAY_LEN(values); i++) {
		assert_string_equal(template->variables[i]->value, values[i]);
		assert_int_equal(template->variables[i]->configurable, i == 5);
	}
	assert_string_equal(template->variables[5]->name, "NULL");
	assert_string_equal(template->layout[0], "b/c");
	assert_string_equal(template->read_only[0], "a");
	assert_string_equal(template->skills[0], "k");
	assert_string_equal(template->mounts[0]->folder, "f");
	assert_string_equal(template->mounts[0]->target, "/data");
	assert_false(template->mounts[0]->writable);
}

static void images(void **state)
{
	const Environment *imported =
		accepted(ENVIRONMENT("image: debian-12.5, writable_root: yes"))->environments[0];
	const Environment *host = accepted(ENVIRONMENT("image: host"))->environments[0];

	(void)state;
	assert_string_equal(imported->image, "debian-12.5");
	assert_string_equal(host->image, "");
	assert_true(imported->writable_root && !host->writable_root);
	refused(ENVIRONMENT("writable_root: true"), "2:16:", "needs an imported image");
	refused(ENVIRONMENT("writable_root: true, image: host"),
		"2:16:", "needs an imported image");
	refused(ENVIRONMENT("image: ../ids/x, writable_root: true"), "2:8:", "cubby image import");
}

static void bucket_values(void **state)
{
	static const char *const prefixes[][2] = {
		{ "''", "" },	     { "/", "" },	  { "2026", "2026/" },
		{ "/a/b/", "a/b/" }, { "1.10", "1.10/" }, { "2026-01-02", "2026-01-02/" },
	};
	const Template *template =
		accepted(TEMPLATE("mounts: [{credential: c, bucket: one, target: /work/space/a/}, "
				  "{folder: f, target: /f}, "
				  "{credential: d, bucket: two, target: /b, writable: true}]"))
			->templates[0];
	const Bucket *first = template->buckets[0];

	(void)state;
	assert_true(template->n_buckets == 2 && template->n_mounts == 1);
	assert_string_equal(template->mounts[0]->target, "/f");
	assert_string_equal(first->credential, "c");
	assert_string_equal(first->name, "one");
	assert_string_equal(first->prefix, "");
	assert_string_equal(first->target, "/work/space/a");
	assert_true(!first->writable && template->buckets[1]->writable);
	for (size_t i = 0; i < ARRAY_LEN(prefixes); i++) {
		const Policy *policy = accepted(arena_printf(
			&arena, BUCKET("credential: c, bucket: b, target: /b, prefix: %s"),
			prefixes[i][0]));

		assert_string_equal(policy->templates[0]->buckets[0]->prefix, prefixes[i][1]);
	}
}

static void bucket_mistakes(void **state)
{
	static const char *const rows[][3] = {
		{ BUCKET("bucket: b, target: /b"), "1:", "'credential' is missing" },
		{ BUCKET("credential: c, target: /b"), "1:", "'bucket' is missing" },
		{ BUCKET("target: /b"), "1:", "or 'credential' and 'bucket'" },
		{ BUCKET("prefix: p, folder: f, target: /b"), "2:9:", "keep one kind" },
		{ BUCKET("bucket: b/p, credential: c, target: /b"), "2:9:", "under 'prefix'" },
		{ BUCKET("bucket: 's3://b', credential: c, target: /b"), "2:9:", "--endpoint" },
		{ BUCKET("bucket: 'http://k:SECRET@h/b', credential: c, target: /b"),
		  "2:9:", "URL" },
		{ BUCKET("bucket: -b, credential: c, target: /b"), "2:9:", "starting with" },
		{ BUCKET("credential: 'k:SECRET', bucket: b, target: /b"),
		  "2:13:", "credential add" },
		{ BUCKET("prefix: //a, bucket: b, credential: c, target: /b"), "2:9:", "'//'" },
		{ BUCKET("prefix: a/.., bucket: b, credential: c, target: /b"), "2:9:", "'..'" },
		{ BUCKET("prefix: ., bucket: b, credential: c, target: /b"), "2:9:", "'.'" },
		{ BUCKET("prefix: \"\\t\", bucket: b, credential: c, target: /b"),
		  "2:9:", "control" },
		{ BUCKET("target: /usr/b, bucket: b, credential: c"), "2:9:", "reserved" },
		{ BUCKET("target: /work/space, bucket: b, credential: c"),
		  "2:9:", "no bucket can" },
		{ BUCKET("target: /home/sandbox, bucket: b, credential: c"),
		  "2:9:", "no bucket can" },
		{ BUCKET("bucket: b, credential: c, target: /a/b},\n{target: /a, folder: f"),
		  "3:10:", "overlaps" },
		{ BUCKET("folder: f, target: /a},\n{target: /a, bucket: b, credential: c"),
		  "3:10:", "overlaps" },
	};

	(void)state;
	for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
		refused(rows[i][0], rows[i][1], rows[i][2]);
		assert_null(strstr(messages, "SECRET"));
	}
}

static void fetch_values(void **state)
{
	const Uplink *uplink =
		accepted(
			TOP("fetch_cidrs: [10.0.5.0/24, 127.0.0.1, '::1'], nat64_prefixes: ['2001:db8::/96']"))
			->uplink;

	(void)state;
	assert_true(uplink->n_fetch_cidrs == 3 && uplink->n_nat64 == 1);
	assert_int_equal(uplink->fetch_cidrs[0]->prefix, IPV4_PREFIX + 24);
	assert_memory_equal(uplink->fetch_cidrs[0]->address.data + 10, "\xff\xff\x0a\0\5\0", 6);
	refused(TOP("fetch_cidrs: [store.example.com]"), "2:15:", "must be an address");
	refused(TOP("fetch_cidrs: [10.0.5.1/24]"), "2:15:", "10.0.5.0/24");
	refused(arena_printf(&arena, TOP("fetch_cidrs: [%s]"), repeat("'fd00::#',", 257)),
		"2:", "at most 256");
}

static void channel_values(void **state)
{
	const Template *plain = accepted(TEMPLATE(""))->templates[0];
	const Template *template =
		accepted(
			TEMPLATE(
				"concurrency: parallel, file_roots: [workspace, tmp], file_rules: ["
				"{path: 'logs/**', allow: [read, append], max_size: 10MiB}, "
				"{path: '/tmp/*', allow: [remove, write]}, {path: '**', allow: []}]"))
			->templates[0];
	FileRule *const *rules = template->file_rules;

	(void)state;
	assert_false(plain->parallel || plain->n_file_roots || plain->n_file_rules);
	assert_true(template->parallel);
	assert_string_equal(template->file_roots[1], "tmp");
	assert_string_equal(rules[0]->path, "logs/**");
	assert_true(rules[0]->read && !rules[0]->write && rules[0]->append && !rules[0]->remove);
	assert_int_equal(rules[0]->max_size, 10 * MIB);
	assert_true(!rules[1]->read && rules[1]->write && !rules[1]->append && rules[1]->remove);
	assert_false(rules[2]->read || rules[2]->write || rules[2]->append || rules[2]->remove);
}

static void tenant_values(void **state)
{
	const Tenant *bare = accepted(TENANT(""))->tenants[0];
	const Tenant *full =
		accepted(TENANT("users: [root, 4294967294], groups: ['77', root], specs: [s], "
				"environments: [e], host_folders: [f], skills: [k], "
				"max_sandboxes: 0, max_disk: 1GiB"))
			->tenants[0];

	(void)state;
	assert_int_equal(bare->n_uids + bare->n_gids + bare->n_specs + bare->n_environments +
				 bare->n_templates + bare->n_host_folders + bare->n_skills,
			 0);
	assert_int_equal(bare->max_sandboxes, UINT64_MAX);
	assert_int_equal(bare->max_disk, UINT64_MAX);
	assert_memory_equal(full->uids, ((uint32_t[]){ 0, 4294967294 }), 8);
	assert_memory_equal(full->gids, ((uint32_t[]){ 77, 0 }), 8);
	assert_string_equal(full->specs[0], "s");
	assert_string_equal(full->environments[0], "e");
	assert_string_equal(full->host_folders[0], "f");
	assert_string_equal(full->skills[0], "k");
	assert_int_equal(full->max_sandboxes, 0);
	assert_int_equal(full->max_disk, GIB);
	assert_true(accepted(TOP("tenants: local"))->local_tenants);
	assert_false(accepted(TENANT(""))->local_tenants);
}

static void folders_are_resolved(void **state)
{
	(void)state;
	assert_string_equal(accepted(TOP("skills: {k: //usr/bin/../share/}"))->skills[0]->path,
			    "/usr/share");
}

static void own_keys_beat_merged_and_earlier_beat_later(void **state)
{
	const Policy *policy = accepted("version: 1\n"
					"specs:\n"
					"  a: &a {cpu: 2, pids: &n 7}\n"
					"  b: &b {cpu: 3, pids: 8, memory: 32MiB}\n"
					"  c: &c {pids: 9, <<: [*a, *b]}\n"
					"  d: {<<: *c, cpu: *n}\n"
					"  e: *a\n");
	const Spec *c = policy_find(policy, specs, "c"), *d = policy_find(policy, specs, "d");

	(void)state;
	assert_int_equal(c->cpu_millis, 2000);
	assert_int_equal(c->pids, 9);
	assert_int_equal(c->memory, 32 * MIB);
	assert_int_equal(d->cpu_millis, 7000);
	assert_int_equal(d->memory, 32 * MIB);
	assert_int_equal(policy_find(policy, specs, "e")->pids, 7);
}

static void mistakes(void **state)
{
	static const char *const rows[][3] = {
		{ "", "1:1:", "empty" },
		{ "# nothing\n---\n", "1:1:", "empty" },
		{ "[version]", "1:1:", "the policy must be a map" },
		{ "specs: {}", "1:1:", "'version' is missing" },
		{ "version: 2", "1:10:", "must be 1" },
		{ "version: 1\nversion: 1", "2:1:", "duplicate key 'version', also on line 1" },
		{ "version: 1\n---\nversion: 1", "2:1:", "one YAML document" },
		{ "version: 1\nspecs:\n\ts: {}", "3:1:", "indent with spaces" },
		{ "```yaml\nversion: 1\n```", "1:1:", "remove a Markdown fence" },
		{ "version: 1\nspecs: {s: {}\n", "3:1:", "flow mapping from line 2" },
		{ "version: 1\n# é\xe9\n", "2:", "UTF-8" },
		{ TOP("network: {}"), "2:1:", "unknown key 'network'; it belongs in a spec" },
		{ TOP("colour: red"), "2:1:", "unknown key 'colour'; the keys here are version, " },
		{ TOP("\"\\e[2J\": 1"), "2:1:", "'\\x1b[2J'" },
		{ TOP("[a]: 1"), "2:1:", "a key must be a name" },
		{ TOP("specs: *none"), "2:8:", "needs an anchor" },
		{ TOP("specs: &a {s: *a}"), "2:15:", "what contains it" },
		{ TOP("skills: &a {}, specs: &a {s: *a}"), "2:30:", "what contains it" },
		{ TOP("specs: {a: &a {}, b: {<<: *a, <<: *a}}"), "2:31:", "[*one, *two]" },
		{ TOP("specs: {a: &a {cpu: x}, b: *a, c: {<<: *a}}"), "2:21:", "cores" },
		{ TOP("specs: [s]"), "2:8:", "a map of names" },
		{ TOP("specs: {s: big}"), "2:12:", "'s' must be a map" },
		{ TOP("specs: {../s: {}}"), "2:9:", "cannot be a name" },
		{ TOP("tenants: all"), "2:10:", "local or a map" },
		{ TOP("tenants: {root: {}}"), "2:11:", "choose another name" },
		{ TOP("skills: {k: usr}"), "2:13:", "absolute path" },
		{ TOP("skills: {k: }"), "2:13:", "not empty" },
		{ TOP("skills: {k: /usr/no/such}"), "2:13:", "No such file" },
		{ TOP("skills: {k: /etc/passwd}"), "2:13:", "Not a directory" },
		{ TOP("skills: {k: /}"), "2:13:", "would show" },
		{ TOP("skills: {k: /usr/../etc}"), "2:13:", "/etc/cubby" },
		{ TOP("skills: {k: /var}"), "2:13:", "/var/lib/cubby" },
		{ TOP("skills: {k: /var/lib/cubby/launcher}"), "2:13:", "would show" },
		{ TOP("skills: {k: /proc/sys}"), "2:13:", "would show" },
		{ TOP("skills: {k: /sys}"), "2:13:", "would show" },
		{ TOP("host_folders: {k: /dev/pts}"), "2:19:", "would show" },
		{ DEFINED "templates: {\nt: {spec: s}}}", "2:1:", "'environment' is missing" },
		{ DEFINED "templates: {t: {environment: e,\nspec: x}}}", "2:7:", "use one of: s" },
		{ SPEC("<<: 3"), "2:5:", "only maps" },
		{ SPEC("gpus: 1"), "2:1:", "unknown key" },
		{ SPEC("warm: 257"), "2:7:", "from 0 to 256" },
		{ SPEC("idle_timeout: 0"), "2:15:", "from 1ms" },
		{ SPEC("max_transfer: 0"), "2:15:", "from 1 B" },
		{ TOP("audit_size: 63KiB"), "2:13:", "from 64 KiB" },
		{ TOP("audit_retention: 0"), "2:18:", "from 1ms" },
		{ TEMPLATE("concurrency: serial"), "2:14:", "exclusive or parallel" },
		{ TEMPLATE("file_roots: [home]"), "2:14:", "workspace or tmp" },
		{ TEMPLATE("file_roots: [tmp, tmp]"), "2:19:", "twice" },
		{ TEMPLATE("file_roots: []"), "2:13:", "cannot be empty" },
		{ TEMPLATE("file_rules: [{path: a}]"), "2:14:", "'allow' is missing" },
		{ TEMPLATE("file_rules: [{allow: []}]"), "2:14:", "'path' is missing" },
		{ TEMPLATE("file_rules: [{path: /etc/a, allow: []}]"), "2:21:", "a pattern" },
		{ TEMPLATE("file_rules: [{path: a/../b, allow: []}]"), "2:21:", "a pattern" },
		{ TEMPLATE("file_rules: [{allow: read, path: a}]"), "2:22:", "a list" },
		{ TEMPLATE("file_rules: [{allow: [path], path: a}]"),
		  "2:23:", "append and remove" },
		{ TEMPLATE("file_rules: [{max_size: 0, allow: [], path: a}]"),
		  "2:25:", "from 1 B" },
		{ TEMPLATE("app: {command: [a]}"), "2:1:", "'port' is missing" },
		{ TEMPLATE("app: {port: 80}"), "2:1:", "'command' is missing" },
		{ TEMPLATE("app: {port: 65536, command: [a]}"), "2:13:", "from 1 to 65535" },
		{ TEMPLATE("app: {port: 80, command: a b}"), "2:26:", "a list" },
		{ TEMPLATE("app: {port: 80, command: []}"), "2:26:", "a program and its" },
		{ TEMPLATE("app: {port: 80, command: ['']}"), "2:26:", "a program and its" },
		{ SPEC("cpu: 0.009"), "2:6:", "from 0.01 to 4096" },
		{ SPEC("cpu: 4097"), "2:6:", "from 0.01 to 4096" },
		{ SPEC("cpu: 4294968.296"), "2:6:", "from 0.01 to 4096" },
		{ SPEC("cpu: nan"), "2:6:", "number of cores" },
		{ SPEC("cpu: '1,5'"), "2:6:", "number of cores" },
		{ SPEC("memory: 512"), "2:9:", "from 16 MiB" },
		{ SPEC("memory: "), "2:9:", "not empty" },
		{ SPEC("memory: x, storage: memory, disk: 1GiB"), "2:9:", "a size such as" },
		{ SPEC("pids: 0"), "2:7:", "from 1 to 4194304" },
		{ SPEC("pids: 4194305"), "2:7:", "from 1 to 4194304" },
		{ SPEC("pids: 18446744073709551617"), "2:7:", "from 1 to 4194304" },
		{ SPEC("pids: 1.000"), "2:7:", "whole number" },
		{ SPEC("disk: 1MB"), "2:7:", "from 1 MiB" },
		{ SPEC("disk: 513MiB, storage: memory"), "2:7:", "half of 'memory', 512 MiB" },
		{ SPEC("storage: ram"), "2:10:", "disk or memory" },
		{ SPEC("command_timeout: 0"), "2:18:", "from 1ms" },
		{ SPEC("lifetime: 2h, max_lifetime: 1h"), "2:11:", "longer than 'max_lifetime'" },
		{ SPEC("audit_arguments: 1"), "2:18:", "true or false" },
		{ ENVIRONMENT("image: debian:12"), "2:8:", "must be host, or the name" },
		{ ENVIRONMENT("user: 'a:b'"), "2:7:", "a name of" },
		{ ENVIRONMENT("user: 1000"), "2:7:", "a name of" },
		{ ENVIRONMENT("user: a23456789012345678901234567890123"), "2:7:", "a name of" },
		{ ENVIRONMENT("workdir: ''"), "2:10:", "absolute path" },
		{ ENVIRONMENT("workdir: /"), "2:10:", "workdir" },
		{ ENVIRONMENT("workdir: /usr/src"), "2:10:", "reserved" },
		{ ENVIRONMENT("workdir: /home"), "2:10:", "hide the home" },
		{ TEMPLATE("env: {A=B: 1}"), "2:7:", "cannot be a name" },
		{ TEMPLATE("env: {A: }"), "2:10:", "\"\" for none" },
		{ TEMPLATE("env: {A: \"a\\0b\"}"), "2:10:", "NUL" },
		{ TEMPLATE("env: {A: !!binary YQ==}"), "2:10:", "tag" },
		{ TEMPLATE("env: {A: {configurable: true}}"), "2:7:", "'default' is missing" },
		{ TEMPLATE("env: [A=1]"), "2:6:", "a map of names" },
		{ TEMPLATE("layout: input"), "2:9:", "a list" },
		{ TEMPLATE("layout: [a/../..]"), "2:10:", "relative path" },
		{ TEMPLATE("layout: [/a]"), "2:10:", "relative path" },
		{ TEMPLATE("read_only: [a/b]"), "2:13:", "top-level" },
		{ TEMPLATE("read_only: [..]"), "2:13:", "top-level" },
		{ TEMPLATE("read_only: [a, a/]"), "2:16:", "twice" },
		{ TEMPLATE("skills: [k, k]"), "2:13:", "twice" },
		{ TEMPLATE("skills: [f]"), "2:10:", "not in 'skills'" },
		{ TEMPLATE("mounts: [/data]"), "2:10:", "each entry of 'mounts'" },
		{ TEMPLATE("mounts: [{folder: f}]"), "2:10:", "'target' is missing" },
		{ TEMPLATE("mounts: [{folder: k, target: /a}]"), "2:19:", "not in 'host_folders'" },
		{ TEMPLATE("mounts: [{target: /a//, folder: f}]"), "2:19:", "absolute path" },
		{ TEMPLATE("mounts: [{target: /work, folder: f}]"), "2:19:", "hide the workspace" },
		{ TEMPLATE("mounts: [{writable: true, target: /a, folder: f}]"),
		  "2:21:", "belongs to root" },
		{ TEMPLATE("mounts: [{target: /a, folder: f},\n{target: /a/, folder: f}]"),
		  "3:10:", "overlaps" },
		{ TEMPLATE("mounts: [{target: /a, folder: f},\n{target: /a/b, folder: f}]"),
		  "3:10:", "overlaps" },
		{ TEMPLATE("mounts: [{target: /a/b, folder: f},\n{target: /a, folder: f}]"),
		  "3:10:", "overlaps" },
		{ TENANT("users: [no-such-user]"), "2:9:", "a user of this host" },
		{ TENANT("users: [4294967295]"), "2:9:", "a user of this host" },
		{ TENANT("groups: [-1]"), "2:10:", "a group of this host" },
		{ TENANT("templates: [t]"), "2:13:", "not in 'templates'" },
	};

	(void)state;
	for (size_t i = 0; i < ARRAY_LEN(rows); i++)
		refused(rows[i][0], rows[i][1], rows[i][2]);
}

static void all_mistakes_come_in_file_order(void **state)
{
	static const char text[] = "tenants: all\nspecs:\n  z: {pids: x, cpu: x}\n  a: {cpu: x}\n"
				   "  a: {}\nversion: 0\n";
	static const char *const places[] = { "p:1:10: ", "p:3:13: ", "p:3:21: ",
					      "p:4:12: ", "p:5:3: ",  "p:6:10: " };
	const char *line;

	(void)state;
	assert_null(compile_bytes(text, strlen(text)));
	line = messages;
	for (size_t i = 0; i < ARRAY_LEN(places); i++, line = strchr(line, '\n') + 1)
		assert_true(starts_with(line, places[i]));
	assert_string_equal(line, "");
}

static void a_no_break_space_is_pointed_out(void **state)
{
	static const char text[] = "version:\u00a01\nspecs: {}\n";

	(void)state;
	assert_null(compile_bytes(text, strlen(text)));
	assert_true(starts_with(messages, "p:1:9: this is a no-break space"));
	accepted(TEMPLATE("description: 5\u00a0km"));
}

static void as_editors_save_it(void **state)
{
	static const char *const texts[] = {
		"\xef\xbb\xbfversion: 1\r\nspecs:\r\n  s:\r\n    pids: 7\r\n",
		"%YAML 1.1\n---\nversion:\t1\nspecs: {s: {pids: 7}}\t# a tab\n...\n",
		"---\nversion: 1\nspecs: {s: {pids: 7}}\n---\n",
		"{\n\t\"version\": 1,\n\t\"specs\": {\"s\": {\"pids\": 7}}\n}",
	};
	static const uint16_t wide[] = u"\ufeffversion: 1\r\nspecs: {s: {pids: 7}}\r\n";

	(void)state;
	for (size_t i = 0; i < ARRAY_LEN(texts); i++)
		assert_int_equal(accepted(texts[i])->specs[0]->pids, 7);
	assert_int_equal(compile_bytes((const char *)wide, sizeof wide - 2)->specs[0]->pids, 7);
	assert_null(compile_bytes((const char *)(wide + 1), sizeof wide - 4));
	assert_non_null(strstr(messages, "save the file as plain text in UTF-8"));
}

static void lists_are_bounded(void **state)
{
	static const struct {
		const char *key, *entry;
		int most;
	} rows[] = {
		{ "layout", "d#,", 256 },
		{ "read_only", "d#,", 64 },
		{ "file_rules", "{path: p#, allow: []},", MAX_FILE_RULES },
		{ "mounts", "{folder: f, target: /m#},", MAX_MOUNTS },
		{ "mounts", "{credential: c, bucket: b, target: /m#},", MAX_BUCKETS },
		{ "skills", "k#,", MAX_SKILLS },
	};

	(void)state;
	for (size_t i = 0; i < ARRAY_LEN(rows); i++)
		for (int extra = 0; extra < 2; extra++) {
			const char *text = arena_printf(
				&arena,
				"{version: 1, specs: {s: }, environments: {e: }, skills: {%s}, "
				"host_folders: {f: /usr}, templates: {t: {spec: s, environment: e,\n%s: [%s]}}}",
				repeat("k#: /usr,", MAX_SKILLS + 1), rows[i].key,
				repeat(rows[i].entry, rows[i].most + extra));

			if (extra)
				refused(text, "2:", "keep at most");
			else
				accepted(text);
		}
}

static void texts_are_bounded(void **state)
{
	const char *most = repeat("x", 128 * 1024 - 3), *path = repeat("/a", 511);

	(void)state;
	accepted(arena_printf(&arena, TEMPLATE("env: {A: %s, B: %s}"), most, most));
	refused(arena_printf(&arena, TEMPLATE("env: {A: %sx}"), most), "2:10:", "128 KiB");
	refused(arena_printf(&arena, TEMPLATE("env: {A: %s, B: %s, C: x}"), most, most),
		"2:1:", "256 KiB");
	accepted(arena_printf(&arena, TEMPLATE("layout: [ab%s]"), path));
	refused(arena_printf(&arena, TEMPLATE("layout: [abc%s]"), path), "2:10:", "1024 bytes");
}

static void yaml_is_bounded(void **state)
{
	const char *laughs = "l0: &l0 [lol]\n";

	(void)state;
	for (int i = 1; i < 30; i++)
		laughs = arena_printf(&arena, "%sl%d: &l%d [%s]\n", laughs, i, i,
				      repeat(arena_printf(&arena, "*l%d,", i - 1), 9));
	refused(laughs, "8:", "aliases written out");
	refused(repeat("[", 1000000), "1:33:", "nested");
	refused(repeat("- ", 1000000), "1:65:", "nested");
	refused(repeat("%TAG !t#! x\n", 5000), "1:1:", "%TAG");
}

static void thousands_of_templates(void **state)
{
	const Policy *policy = accepted(arena_printf(
		&arena, DEFINED "templates: {base: &base {spec: s, environment: e}, %s}}",
		repeat("t#: {<<: *base, env: {A: b}},\n", 10000)));

	(void)state;
	assert_int_equal(policy->n_templates, 10001);
	assert_string_equal(policy_find(policy, templates, "t9999")->spec, "s");
}

/* Whichever keys are written, a spec that passes is one that the launcher can act on. */
static void accepted_specs_are_consistent(void **state)
{
	static const char *const keys[][2] = {
		{ "memory", "M" },   { "disk", "M" },	      { "command_timeout", "m" },
		{ "lifetime", "m" }, { "max_lifetime", "m" },
	};
	unsigned short seed[3] = { 1, 2, 3 };
	int passed = 0;

	(void)state;
	for (int i = 0; i < 2000; i++) {
		const char *text = i % 2 ? "storage: memory" : "storage: disk";
		const Policy *policy;
		const Spec *spec;

		for (size_t j = 0; j < ARRAY_LEN(keys); j++)
			if (nrand48(seed) % 2)
				text = arena_printf(&arena, "%s: %ld%s, %s", keys[j][0],
						    nrand48(seed) % 3000, keys[j][1], text);
		text = arena_printf(&arena, SPEC("%s"), text);
		policy = compile_bytes(text, strlen(text));
		if (!policy)
			continue;
		passed++;
		spec = policy->specs[0];
		assert_int_equal(spec->disk % 4096, 0);
		assert_in_range(spec->disk, MIB, spec->in_memory ? spec->memory / 2 : UINT64_MAX);
		assert_in_range(spec->lifetime_ms, 1, spec->max_lifetime_ms);
		assert_int_equal(spec->max_import, spec->disk);
	}
	assert_in_range(passed, 1000, 1900);
}

static Rules *first_rules(const Policy *policy)
{
	assert_int_equal(policy->n_networks, 1);
	return rules__unpack(NULL, policy->networks[0]->rules.len, policy->networks[0]->rules.data);
}

static void network_values(void **state)
{
	static const char *const ranges[] = { "10.0.0.7/32", "fd00::/8", "10.0.0.0/8",
					      "0.0.0.0/0" };
	auto_message Rules *rules = first_rules(accepted(NETWORK(
		"allow: ['*.B.example:22', A.Example., '*:443'],\n"
		"allow_cidrs: [10.0.0.7, 'FD00::/8', '::ffff:10.0.0.0/104', 0.0.0.0/0], host_ports: ['80']")));
	char text[BLOCK_TEXT];

	(void)state;
	assert_string_equal(rules->spec, "s");
	assert_true(rules->allow[0]->kind == NAME_RULE__KIND__ANY && rules->allow[0]->port == 443);
	assert_string_equal(rules->allow[1]->name, "a.example");
	assert_true(rules->allow[2]->kind == NAME_RULE__KIND__BELOW && rules->allow[2]->port == 22);
	assert_int_equal(rules->allow[2]->line, 2);
	for (size_t i = 0; i < ARRAY_LEN(ranges); i++) {
		struct block block = block_from_range(rules->allow_cidrs[i]);

		assert_string_equal(block_format(&block, text), ranges[i]);
		assert_int_equal(rules->allow_cidrs[i]->line, 3);
	}
	assert_int_equal(rules->host_ports[0], 80);
	assert_int_equal(rules->bandwidth, 0);
}

static void a_network_that_allows_nothing_is_none(void **state)
{
	(void)state;
	assert_int_equal(accepted(SPEC("network: ~"))->n_networks, 0);
	assert_int_equal(accepted(NETWORK("allow: [], deny: [a], bandwidth: 1Mbit"))->n_networks,
			 0);
	assert_int_equal(accepted(NETWORK("host_ports: [1]"))->n_networks, 1);
	assert_int_equal(accepted(NETWORK("allow_cidrs: [10.0.0.1]"))->n_networks, 1);
}

static void bandwidths(void **state)
{
	static const struct {
		const char *text;
		uint64_t bytes; /* 0 if it is refused. */
	} rows[] = {
		{ "100Mbit", 12500000 },
		{ "1gbit", 125000000 },
		{ "512kbit", 64000 },
		{ "100Mbps", 12500000 },
		{ "1.5 Mbit/s", 187500 },
		{ "8Mibit", MIB },
		{ "10MB/s", 10000000 },
		{ "2 MiB/s", 2 * MIB },
		{ "100" },
		{ "100M" },
		{ "100MB" },
		{ "100Mb" },
		{ "100Mb/s" },
		{ "100MBps" },
		{ "100MBPS" },
		{ "100MBbit" },
		{ "Mbit" },
		{ "bit" },
		{ "-1Mbit" },
		{ "unlimited" },
	};

	(void)state;
	for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
		const char *text =
			arena_printf(&arena, NETWORK("bandwidth: %s, allow: [a]"), rows[i].text);
		auto_message Rules *rules = rows[i].bytes ? first_rules(accepted(text)) : NULL;

		if (rules)
			assert_int_equal(rules->bandwidth, rows[i].bytes);
		else
			refused(text, "2:12:", "tells bits from bytes");
	}
}

static void uplink_values(void **state)
{
	static const char *const proxies[][2] = {
		{ "http://Proxy.Example.com", "proxy.example.com 80 " },
		{ "HTTP://[2001:db8::1]:3128/", "2001:db8::1 3128 " },
		{ "http://Aladdin:open%20sesame@10.0.0.1:8080",
		  "10.0.0.1 8080 Basic QWxhZGRpbjpvcGVuIHNlc2FtZQ==" },
		{ "http://a%40b:c:@%2f@p", "p 80 Basic YUBiOmM6QC8=" },
		{ "http://token@p", "p 80 Basic dG9rZW46" },
	};
	const Uplink *uplink =
		accepted(TOP("resolvers: [127.0.0.53, '10.0.0.1:5353', 'fd00::53', '[::1]:54']"))
			->uplink;

	(void)state;
	assert_null(uplink->proxy);
	assert_memory_equal(uplink->resolvers[1]->address.data,
			    "\0\0\0\0\0\0\0\0\0\0\xff\xff\n\0\0\1", 16);
	for (size_t i = 0; i < 4; i++)
		assert_int_equal(uplink->resolvers[i]->port, ((unsigned[]){ 53, 5353, 53, 54 })[i]);
	for (size_t i = 0; i < ARRAY_LEN(proxies); i++) {
		const Proxy *proxy =
			accepted(arena_printf(&arena, TOP("upstream_proxy: '%s'"), proxies[i][0]))
				->uplink->proxy;

		assert_string_equal(arena_printf(&arena, "%s %u %s", proxy->host, proxy->port,
						 proxy->authorization),
				    proxies[i][1]);
	}
}

static void network_mistakes(void **state)
{
	static const char *const rows[][2] = {
		{ SPEC("network: true"), "'network' must be a map" },
		{ NETWORK("alow: [a]"), "did you mean 'allow'?" },
		{ NETWORK("allow: example.com"), "must be a list" },
		{ NETWORK("allow: ['https://example.com/a']"), "is a URL" },
		{ NETWORK("allow: [10.0.0.1]"), "under 'allow_cidrs'" },
		{ NETWORK("allow: ['10.0.0.1:80']"), "under 'allow_cidrs'" },
		{ NETWORK("deny: ['fd00::/8']"), "under 'deny_cidrs'" },
		{ NETWORK("allow: [bücher.example]"), "xn--" },
		{ NETWORK("allow: ['*example.org']"), "write \"*.example.org\"" },
		{ NETWORK("allow: ['.example.org:443']"), "write \"*.example.org:443\"" },
		{ NETWORK("allow: [a.*.org]"), "misplaced '*'" },
		{ NETWORK("allow: ['*.*']"), "misplaced '*'" },
		{ NETWORK("allow: [*.example.org]"), "quote the text" },
		{ NETWORK("allow: [*]"), "quote the text" },
		{ NETWORK("allow: ['a, b']"), "an entry of its own" },
		{ NETWORK("allow: ['a:80-90']"), "one port from 1 to 65535" },
		{ NETWORK("allow: ['a:*']"), "leave the port out" },
		{ NETWORK("allow: ['*:0']"), "one port from 1 to 65535" },
		{ NETWORK("allow: [a..b]"), "must be a name such as" },
		{ NETWORK("allow: ['']"), "must be a name such as" },
		{ NETWORK("allow: ['Host.Cubby.Internal:80']"), "'host_ports'" },
		{ NETWORK("allow_cidrs: [example.com]"), "under 'allow'" },
		{ NETWORK("deny_cidrs: ['*.example.com']"), "under 'deny'" },
		{ NETWORK("allow_cidrs: [10.20.1.5/16]"), "the whole range is 10.20.0.0/16" },
		{ NETWORK("allow_cidrs: ['10.0.0.1:80']"), "every port" },
		{ NETWORK("deny_cidrs: [0.0.0.0]"), "add /0" },
		{ NETWORK("deny_cidrs: [10.0.0.0/33]"), "must be an address, or a range" },
		{ NETWORK("deny_cidrs: [10.0.0.0/]"), "must be an address, or a range" },
		{ NETWORK("deny_cidrs: [10/8]"), "must be an address, or a range" },
		{ NETWORK("host_ports: [65536]"), "from 1 to 65535" },
		{ NETWORK("bandwidth: 0Mbit"), "from 8kbit to 1Tbit" },
		{ TOP("resolvers: [dns.example.com]"), "a server's address" },
		{ TOP("resolvers: [0.0.0.0]"), "a server's address" },
		{ TOP("nat64_prefixes: ['2001:db8::/80']"), "32, 40, 48, 56, 64 or 96" },
		{ TOP("nat64_prefixes: [0.0.0.0/0]"), "an IPv6 prefix" },
		{ TOP("nat64_prefixes: ['::/96']"), "your NAT64 gateway" },
		{ TOP("nat64_prefixes: ['2001:db8::1/96']"), "past its prefix" },
		{ TOP("upstream_proxy: 'u:SECRET@p:3128'"), "must start with http://" },
		{ TOP("upstream_proxy: 'socks5://u:SECRET@p'"), "must start with http://" },
		{ TOP("upstream_proxy: 'http://u:SECRET@p/proxy.pac'"), "a path" },
		{ TOP("upstream_proxy: 'http://u:SECRET@p:0'"), "no valid host" },
		{ TOP("upstream_proxy: 'http://u:SECRET'"), "no valid host" },
		{ TOP("upstream_proxy: 'http://u:SECRET%4@p'"), "write %25" },
		{ TOP("upstream_proxy: 'http://u:SECRET/@p'"), "%2F" },
		{ TOP("upstream_proxy: 'http://u:SECRET%00@p'"), "control character" },
		{ TOP("upstream_proxy: 'http://u%3a:SECRET@p'"), "a colon" },
		{ TOP("upstream_proxy: ['http://u:SECRET@p']"), "not a list" },
		{ TOP("upstream_proxy: http://u:1,SECRET@p"), "unknown key '...@p'" },
		{ TOP("resolvers: ['http://u:SECRET@p']"), "not '...@p'" },
		{ NETWORK("allow: ['http://u:SECRET@p']"), "'...@p' is a URL" },
	};

	(void)state;
	for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
		refused(rows[i][0], "2:", rows[i][1]);
		assert_null(strstr(messages, "SECRET"));
	}
}

static void networks_are_bounded(void **state)
{
	static const struct {
		const char *policy, *entry;
		int most;
	} rows[] = {
		{ NETWORK("allow: [%s]"), "n#,", 50000 },
		{ NETWORK("deny_cidrs: [%s]"), "'fd00::#',", 4096 },
		{ NETWORK("host_ports: [%s]"), "80,", 1024 },
		{ TOP("resolvers: [%s]"), "10.0.0.#,", 8 },
		{ TOP("nat64_prefixes: [%s]"), "'fd00:#::/96',", 16 },
		{ TOP("upstream_proxy: 'http://%s@p'"), "x", 1024 },
	};

	(void)state;
	for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
		const char *hole = strstr(rows[i].policy, "%s");
		const char *start =
			arena_printf(&arena, "%.*s", (int)(hole - rows[i].policy), rows[i].policy);

		(void)accepted(arena_printf(&arena, "%s%s%s", start,
					    repeat(rows[i].entry, rows[i].most), hole + 2));
		refused(arena_printf(&arena, "%s%s%s", start,
				     repeat(rows[i].entry, rows[i].most + 1), hole + 2),
			"2:", arena_printf(&arena, " %d", rows[i].most));
	}
	refused(arena_printf(&arena, NETWORK("allow: [%s]"),
			     repeat("a-rather-long-name-#.example.com,", 30000)),
		"1:", "may take 1000");
}

static int clear(void **state)
{
	(void)state;
	arena_done(&arena);
	free(messages);
	return 0;
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(defaults),
		cmocka_unit_test(spec_values),
		cmocka_unit_test(lifetimes_give_way),
		cmocka_unit_test(users_and_homes),
		cmocka_unit_test(template_values),
		cmocka_unit_test(images),
		cmocka_unit_test(bucket_values),
		cmocka_unit_test(bucket_mistakes),
		cmocka_unit_test(fetch_values),
		cmocka_unit_test(channel_values),
		cmocka_unit_test(tenant_values),
		cmocka_unit_test(folders_are_resolved),
		cmocka_unit_test(own_keys_beat_merged_and_earlier_beat_later),
		cmocka_unit_test(mistakes),
		cmocka_unit_test(all_mistakes_come_in_file_order),
		cmocka_unit_test(a_no_break_space_is_pointed_out),
		cmocka_unit_test(as_editors_save_it),
		cmocka_unit_test(lists_are_bounded),
		cmocka_unit_test(texts_are_bounded),
		cmocka_unit_test(yaml_is_bounded),
		cmocka_unit_test(thousands_of_templates),
		cmocka_unit_test(accepted_specs_are_consistent),
		cmocka_unit_test(network_values),
		cmocka_unit_test(a_network_that_allows_nothing_is_none),
		cmocka_unit_test(bandwidths),
		cmocka_unit_test(uplink_values),
		cmocka_unit_test(network_mistakes),
		cmocka_unit_test(networks_are_bounded),
	};

	return cmocka_run_group_tests(tests, NULL, clear);
}
