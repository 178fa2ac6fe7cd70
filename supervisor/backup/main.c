/* cubby-backup, behind `cubby backup`. */
#include "supervisor/backup/backup.h"

#include <getopt.h>

static const char help[] =
	"Usage: cubby backup [--spool DIR] FILE\n"
	"\n"
	"Saves the policy and all that tenants have stored, as one file for `cubby restore`. It\n"
	"needs root. It stops nothing, but freezes each running sandbox while its disk is copied.\n"
	"Sandboxes in memory and runs under way are not saved, and are named.\n"
	"\n"
	"FILE appears only when it is whole. It holds secrets, and is not encrypted. It may be -\n"
	"for standard output.\n"
	"\n"
	"  --spool DIR  Where the database and each disk in use are first copied, one at a time.\n"
	"               By default " STATE_DIR ".\n"
	"\n"
	"For example:\n"
	"\n"
	"  sudo cubby backup /var/backups/cubby.tar.zst\n"
	"\n"
	"Exit status: 0 on success, 1 on failure, 2 on bad usage.\n";

int main(int argc, char **argv)
{
	static const struct option known[] = {
		{ "spool", required_argument, NULL, 's' },
		{ "help", no_argument, NULL, 'h' },
		{ NULL },
	};
	const char *spool = STATE_DIR, *file;

	step_begin("backup");
	for (int code; (code = getopt_long(argc, argv, ":h", known, NULL)) >= 0; spool = optarg) {
		if (code == 'h')
			return fputs(help, stdout) < 0 || fflush(stdout) != 0;
		if (code != 's')
			step_misuse("the only option is --spool DIR");
	}
	file = step_file(argv + optind, STDOUT_FILENO);
	step_take_turn(LOCK_SH);
	save_all(file, spool);
	return EXIT_SUCCESS;
}
