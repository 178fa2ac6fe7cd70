#include "policy/compiler/specs.h"

#include "policy/compiler/network.h"
#include "policy/compiler/values.h"

#include <sys/param.h>

#define MAX_WARM 256

static void finish_disk(struct reading *reading, const struct node *node, Spec *spec)
{
	char half[UNITS_TEXT];

	if (spec->disk == 0)
		spec->disk = spec->in_memory ? spec->memory / 2 : 2 * GIB;
	if (spec->in_memory && spec->memory > 0 && spec->disk > spec->memory / 2)
		source_blame(
			reading->source, tree_place(node, "disk"),
			"with 'storage: memory', 'disk' may be at most half of 'memory', %s; lower it or raise 'memory'",
			units_format_size(spec->memory / 2, half));
	if (spec->max_import == 0)
		spec->max_import = spec->disk - spec->disk % 4096;
	if (spec->max_export == 0)
		spec->max_export = spec->disk - spec->disk % 4096;
	spec->disk -= spec->disk % 4096;
}

/* A default gives way to what is written, so that raising one limit is enough. */
static void finish_lifetime(struct reading *reading, const struct node *node, Spec *spec)
{
	char most[UNITS_TEXT];

	if (spec->lifetime_ms == 0)
		spec->lifetime_ms = MIN(MAX(HOUR_MS, spec->command_timeout_ms),
					spec->max_lifetime_ms ? spec->max_lifetime_ms : UINT64_MAX);
	if (spec->max_lifetime_ms == 0)
		spec->max_lifetime_ms = MAX(24 * HOUR_MS, spec->lifetime_ms);
	if (spec->lifetime_ms > spec->max_lifetime_ms)
		source_blame(
			reading->source, tree_place(node, "lifetime"),
			"'lifetime' is longer than 'max_lifetime', %s; shorten it or raise 'max_lifetime'",
			units_format_duration(spec->max_lifetime_ms, most));
}

static void finish_spec(struct reading *reading, const struct node *node, void *message)
{
	finish_disk(reading, node, message);
	finish_lifetime(reading, node, message);
}

static const char *const storages[] = { "disk", "memory" };
static const struct type storage = { "disk or memory", ONE_OF(storages) };

static const struct key spec_keys[] = {
	{ "cpu", &values_cores, "1", 10, 4096000, "cpu_millis", .about = "Processor time." },
	{ "memory", &values_size, "1GiB", 16 * MIB, 16 * TIB,
	  .about = "For all of a sandbox's processes together." },
	{ "pids", &values_count, "512", 1, 4194304, .about = "Processes and threads at once." },
	{ "disk", &values_size, NULL, MIB, 8 * TIB,
	  .about =
		  "The workspace, home and /tmp together. By default 2GiB, or with 'storage: memory' half of 'memory'." },
	{ "storage", &storage, "disk", .field = "in_memory",
	  .about =
		  "Where the workspace, home and /tmp are. In memory, they count against 'memory'." },
	{ "command_timeout", &values_duration, "10m", 1, LONGEST_MS, "command_timeout_ms",
	  .about = "The default and the ceiling of a command's time-out." },
	{ "lifetime", &values_duration, NULL, 1, LONGEST_MS, "lifetime_ms",
	  .about =
		  "When a sandbox ends, unless it is extended. By default 1h, or 'command_timeout' if longer." },
	{ "max_lifetime", &values_duration, NULL, 1, LONGEST_MS, "max_lifetime_ms",
	  .about =
		  "The ceiling of 'lifetime', extensions included. By default 24h, or 'lifetime' if longer." },
	{ "idle_timeout", &values_duration, "15m", 1, LONGEST_MS, "idle_timeout_ms",
	  .about =
		  "A sandbox with no call and no command for this long is stopped. Its files stay." },
	{ "retention", &values_duration, "24h", 0, LONGEST_MS, "retention_ms",
	  .about = "How long an expired sandbox's files, or a kept workspace, can be collected." },
	{ "warm", &values_count, "0", 0, MAX_WARM,
	  .about = "Sandboxes that the daemon keeps ready, for each template of this spec." },
	{ "max_transfer", &values_size, "64MiB", 1, 1024 * TIB,
	  .about = "What one put or get may move." },
	{ "max_import", &values_size, NULL, 1, 1024 * TIB,
	  .about = "What one import may unpack to. By default 'disk'." },
	{ "max_export", &values_size, NULL, 1, 1024 * TIB,
	  .about = "What one export may hold. By default 'disk'." },
	{ "audit_arguments", &values_boolean, "false",
	  .about = "Record commands' arguments, not only their hash." },
	{ "public_ports", &values_boolean, "false",
	  .about =
		  "A sandbox that an E2B client creates as public serves its ports to anybody who knows its id." },
	{ "network", &network_section, .elsewhere = &rules__descriptor, .view = network_view,
	  .about = "What its sandboxes may connect to. Without it they have no network." },
	{ NULL },
};

const struct type specs_entry = { "a map such as {memory: 1GiB}", .keys = spec_keys,
				  .called = "in a spec", .finish = finish_spec, NAMED };
