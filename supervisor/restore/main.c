/* cubby-restore, behind `cubby restore`. */
#include "supervisor/restore/restore.h"

#include "policy/units.h"

#include <getopt.h>

#define DAY_MS (UINT64_C(24) * 60 * 60 * 1000)
#define MAX_KEEP_MS (3650 * DAY_MS)

static const char help[] =
	"Usage: cubby restore [--replace] [--keep DURATION] [--policy FILE] FILE\n"
	"\n"
	"Puts back what `cubby backup` saved, on this host or another. It needs root, and cubbyd\n"
	"and all sandboxes stopped. It changes nothing unless FILE is whole. FILE may be - for\n"
	"standard input.\n"
	"\n"
	"A backup is trusted like root: restore only one that nobody else could have changed.\n"
	"\n"
	"  --replace        Restore on a host that has state. That is set aside, not deleted.\n"
	"  --keep DURATION  Remove no restored sandbox's files for this long, even if its\n"
	"                   retention has ended. By default 24h.\n"
	"  --policy FILE    Apply this policy in place of the backup's.\n"
	"\n"
	"For example:\n"
	"\n"
	"  sudo cubby restore /var/backups/cubby.tar.zst\n"
	"\n"
	"Exit status: 0 on success, 1 on failure, 2 on bad usage.\n";

int main(int argc, char **argv)
{
	static const struct option known[] = {
		{ "replace", no_argument, NULL, 'r' },
		{ "keep", required_argument, NULL, 'k' },
		{ "policy", required_argument, NULL, 'p' },
		{ "help", no_argument, NULL, 'h' },
		{ NULL },
	};
	struct restore_options options = { .keep_ms = DAY_MS };

	step_begin("restore");
	for (int code; (code = getopt_long(argc, argv, ":h", known, NULL)) >= 0;) {
		if (code == 'h')
			return fputs(help, stdout) < 0 || fflush(stdout) != 0;
		if (code == 'r')
			options.replace = true;
		else if (code == 'p')
			options.policy = optarg;
		else if (code != 'k')
			step_misuse("an option is unknown, or lacks its value");
		else if (!units_parse_duration(optarg, &options.keep_ms) ||
			 options.keep_ms > MAX_KEEP_MS)
			step_misuse("--keep takes a duration of up to ten years, such as 7d");
	}
	options.file = step_file(argv + optind, STDIN_FILENO);
	step_take_turn(LOCK_EX);
	restore_all(&options);
	return EXIT_SUCCESS;
}
