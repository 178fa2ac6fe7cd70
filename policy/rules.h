/* Rules about names and paths, as pure functions. The compiler and the launcher both use them. */
#pragma once

#include "common/base.h"
#include "proto/policy.pb-c.h"

#define NAME_MAX_LENGTH 63
#define NAME_RULE "up to 63 letters, digits, '.', '_' and '-', starting with a letter, digit or '_'"
#define ID_LENGTH 16 /* Of a sandbox or a snapshot, in hexadecimal digits. */
#define IMAGE_VERSION 1
#define MAX_SANDBOXES 4000 /* On one host. */
#define TARGET_MAX_LENGTH 1024
#define PREFIX_MAX_LENGTH 512 /* Of a bucket's. It leaves half of an S3 key for the path. */

/* For each of a template's mounts and skills, and again for what a caller adds. */
#define MAX_MOUNTS 16
#define MAX_SKILLS 64
#define MAX_BUCKETS 10
#define MAX_WORKSPACES 4 /* Named ones in one sandbox. */
#define MAX_LAYERS 128	 /* Of an image. */

/* For each template. */
#define MAX_LAYOUT 256
#define MAX_READ_ONLY 64
#define MAX_FILE_RULES 256
#define MAX_TOOL_RULES 128
#define MAX_APPROVAL_MS (24 * UINT64_C(3600000))
#define APP_MAX_WORDS 256
#define APP_MAX_SIZE (64 * KIB)	      /* Of its command. */
#define VARIABLE_MAX_SIZE (128 * KIB) /* The kernel's limit for one NAME=VALUE and its NUL. */
#define VARIABLES_MAX_SIZE (256 * KIB)

#define SKILLS_DIR "/skills"

/* The name of a spec, environment, template, tenant, folder or skill. */
bool rule_name_ok(const char *name);
bool rule_is_id(const char *text);

/* The name of an environment variable. */
bool rule_variable_ok(const char *name);

/* A relative path with no empty, "." or ".." part. */
bool rule_relative_ok(const char *path);

/* The glob of a file rule: such a path, or one below /tmp. */
bool rule_pattern_ok(const char *pattern);

enum tool {
	TOOL_CREATE_SANDBOX,
	TOOL_EXEC,
	TOOL_READ_FILE,
	TOOL_WRITE_FILE,
	TOOL_LIST_FILES,
	TOOL_COMMAND_OUTPUT,
	TOOL_KILL_COMMAND,
	TOOL_EXTEND_SANDBOX,
	TOOL_DESTROY_SANDBOX,
	TOOL_RESET_SANDBOX,
	TOOL_OPEN_PORT,
	TOOL_CREATE_SNAPSHOT,
	TOOL_USE_SNAPSHOT,
	TOOL_USE_WORKSPACE,
	TOOL_COUNT,
};

extern const char *const rule_tool_names[TOOL_COUNT];

/* Whether the rule is for this tool: it names it or says "*", and the tool has its arguments. */
bool rule_is_for_tool(const ToolRule *rule, enum tool tool);

/* The pattern of a command, a program or a directory, in which only '*' is special. */
bool rule_wildcard_ok(const char *pattern);

bool rule_tool_rule_ok(const ToolRule *rule);

/* The command of an app: a program, and arguments within the limits above. */
bool rule_app_command_ok(const App *app);

/* Whether path is `folder` or lies inside it. Both are in normal form. */
bool rule_path_within(const char *path, const char *folder);

/* Whether either is the other, or lies inside it. */
bool rule_paths_overlap(const char *one, const char *other);

/* These return NULL, or what is wrong, worded to follow the value in a message. */
const char *rule_workdir_fault(const char *workdir, const char *home);
const char *rule_target_fault(const char *target, const Environment *environment);
const char *rule_bucket_target_fault(const char *target, const Environment *environment);

/* A name that passes needs no escaping in a URL or in a program's arguments. */
const char *rule_bucket_name_fault(const char *name);

/*
 * For the normal form: empty, or folders with a '/' after each. Like any S3 key it may hold ',',
 * ':', '%', '?' and spaces, so encode it for a URL, and keep it out of lists of options.
 */
const char *rule_bucket_prefix_fault(const char *prefix);

/*
 * Whether programs on the host run this file, or obey it, without being asked: git's hooks and
 * configuration, and shell profiles. The path is relative. A folder that matches covers all in it.
 */
bool rule_runs_unasked(const char *path, bool is_folder);

/* Whether such a file's meaning depends on this folder's name, as a hook's does on .git. */
bool rule_leads_to_unasked(const char *folder);
