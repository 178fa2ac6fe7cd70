/* `cubby doctor`: looks at the host, then proves the whole chain with a real `cubby run`. */
#include "supervisor/cli/doctor.h"

#include "common/fs.h"
#include "common/text.h"
#include "supervisor/cli/calls/remote.h"
#include "supervisor/sandbox/sandbox.h"

#include <ftw.h>
#include <limits.h>
#include <spawn.h>
#include <stdarg.h>
#include <sys/stat.h>
#include <sys/wait.h>

#define MESSAGE "there and back\n"
#define DAEMON_PATIENCE_MS 3000

/* $1 is a file that every user of the host can read. The status says which way out was open. */
static const char probe[] = "cat cubby-doctor-in >cubby-doctor-out || exit 10\n"
			    "! cat \"$1\" 2>/dev/null || exit 11\n"
			    "! touch /usr/cubby-doctor /cubby-doctor 2>/dev/null || exit 12\n"
			    "[ \"$(cat /proc/1/comm)\" = cubby-init ] || exit 13\n"
			    "[ \"$(readlink /proc/self/ns/net)\" != \"$2\" ] || exit 14\n"
			    "grep -q '^Seccomp:.2' /proc/self/status || exit 15\n";
#define FIRST_FAULT 10
static const char *const faults[] = {
	"read its input or write its output", "be kept from the host's files",
	"be kept from changing its root",     "be kept from the host's processes",
	"be kept from the host's network",    "be given a system call filter",
};

static bool failed;

void doctor_say(enum verdict verdict, const char *topic, const char *format, ...)
{
	static const char *const labels[] = { "ok", "note", "FAIL" };
	char text[2048];
	va_list args;

	va_start(args, format);
	(void)vsnprintf(text, sizeof text, format, args);
	va_end(args);
	printf("%-5s %-8s ", labels[verdict], topic);
	text_print(stdout, text);
	(void)putchar('\n');
	(void)fflush(stdout);
	failed |= verdict == VERDICT_FAIL;
}

static int write_file(int dir, const char *name)
{
	auto_close int fd = fs_open_beneath(dir, name, O_WRONLY | O_CREAT | O_EXCL, 0644);

	return fd < 0 || fchmod(fd, 0644) < 0 ? -1 : fs_write_all(fd, MESSAGE, strlen(MESSAGE));
}

/* `choice` holds the options that pick the template. Returns the exit status, or -1. */
static int run_probe(const char *folder, char *const choice[6])
{
	char in[PATH_MAX], out[PATH_MAX], canary[PATH_MAX], network[64] = "";
	char *argv[20] = { "cubby", "run", "--in", in, "--out", out }, **next = argv + 6;
	char *const command[] = { "--", "sh", "-c", (char *)probe, "sh", canary, network };
	posix_spawn_file_actions_t no_input;
	int status = 0;
	pid_t pid;

	(void)snprintf(in, sizeof in, "%s/in", folder);
	(void)snprintf(out, sizeof out, "%s/out", folder);
	(void)snprintf(canary, sizeof canary, "%s/canary", folder);
	(void)!readlink("/proc/self/ns/net", network, sizeof network - 1);
	for (size_t i = 0; i < 6 && choice[i]; i++)
		*next++ = choice[i];
	memcpy(next, command, sizeof command);
	(void)posix_spawn_file_actions_init(&no_input);
	(void)posix_spawn_file_actions_addopen(&no_input, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
	errno = posix_spawn(&pid, "/proc/self/exe", &no_input, NULL, argv, environ);
	(void)posix_spawn_file_actions_destroy(&no_input);
	return errno || waitpid(pid, &status, 0) < 0 || !WIFEXITED(status) ? -1
									   : WEXITSTATUS(status);
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *place)
{
	(void)status, (void)type, (void)place;
	return remove(path);
}

static void try_sandbox(char *const choice[6])
{
	char folder[] = "/tmp/cubby-doctor.XXXXXX", back[sizeof MESSAGE + 1] = "";
	auto_close int dir = mkdtemp(folder) ? open(folder, O_RDONLY | O_CLOEXEC) : -1;
	int status = -1;

	if (dir >= 0 && fchmod(dir, 0755) == 0 && mkdirat(dir, "in", 0755) == 0 &&
	    write_file(dir, "in/cubby-doctor-in") == 0 && write_file(dir, "canary") == 0)
		status = run_probe(folder, choice);
	if (status < 0)
		doctor_say(VERDICT_FAIL, "sandbox", "cannot try one: %m; make room in /tmp");
	else if (status >= FIRST_FAULT && status < FIRST_FAULT + (int)ARRAY_LEN(faults))
		doctor_say(VERDICT_FAIL, "sandbox",
			   "it could not %s; run nothing hostile here, and report this",
			   faults[status - FIRST_FAULT]);
	else if (status != 0 || fs_read_text(dir, "out/cubby-doctor-out", back, sizeof back) < 0 ||
		 !streq(back, MESSAGE))
		doctor_say(VERDICT_FAIL, "sandbox",
			   "a trial job failed (status %d), for the reason above", status);
	else
		doctor_say(VERDICT_OK, "sandbox",
			   "%s read its input, wrote its output, and could not leave", choice[3]);
	if (dir >= 0)
		(void)nftw(folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
}

static void check_grants(const Tenant *grants, char *template)
{
	doctor_say(VERDICT_OK, "policy", "in force; you act for the tenant %s", grants->name);
	if (template || grants->n_templates > 0)
		try_sandbox((char *[6]){ "--tenant", grants->name, "-t",
					 template ? template : grants->templates[0] });
	else if (grants->n_specs > 0 && grants->n_environments > 0)
		try_sandbox((char *[6]){ "--tenant", grants->name, "--spec", grants->specs[0],
					 "--environment", grants->environments[0] });
	else
		doctor_say(VERDICT_FAIL, "sandbox",
			   "you may use no template; ask the admin to grant one in the policy");
}

/* `cubby run` needs no daemon, so nothing here is a failure. */
static void check_daemon(const struct arguments *arguments)
{
	Call call = remote_call(arguments, CALL__OPERATION_TEMPLATES);
	auto_dialogue struct dialogue remote = REMOTE_INIT;
	struct error err;

	remote.deadline = deadline_in(DAEMON_PATIENCE_MS);
	if (dialogue_ask(&remote, &call, &err) == 0)
		doctor_say(VERDICT_OK, "daemon", "cubbyd is running");
	else
		doctor_say(VERDICT_NOTE, "daemon", "%s. `cubby run` works without it", err.message);
}

int cli_doctor(const struct arguments *arguments, struct error *err)
{
	auto_sandbox struct sandbox launcher = SANDBOX_NONE;

	(void)unsetenv(TOKEN_VARIABLE); /* It is the user's own access that is being checked. */
	doctor_check_host();
	if (sandbox_describe(&launcher, arguments_value(arguments, OPTION_TENANT, ""), err) < 0)
		doctor_say(VERDICT_FAIL, "launcher", "%s", err->message);
	else
		check_grants(launcher.reply->grants,
			     arguments_value(arguments, OPTION_TEMPLATE, NULL));
	check_daemon(arguments);
	return failed ? EXIT_FAILURE : EXIT_SUCCESS;
}
