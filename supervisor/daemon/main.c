/* cubbyd: holds every tenant's long-lived sandboxes. It has no privilege, and may be killed. */
#include "common/fs.h"
#include "common/paths.h"
#include "supervisor/daemon/audit.h"
#include "supervisor/daemon/gateway.h"
#include "supervisor/daemon/log.h"
#include "supervisor/daemon/notify.h"
#include "supervisor/daemon/store.h"

#include <fcntl.h>
#include <getopt.h>
#include <grp.h>
#include <pwd.h>
#include <signal.h>
#include <sys/file.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/un.h>

#define HANDOVER_MS 1000 /* A daemon that was just killed may not have let go yet. */

static const char help[] =
	"Usage: cubbyd [--log-level LEVEL] [--http ADDRESS:PORT [OPTIONS]]\n\n"
	"Holds long-lived sandboxes, and serves `cubby` and other clients on\n" SOCKET_PATH ".\n"
	"Start it as root, and it becomes the user " DAEMON_USER ". It stays in the foreground.\n"
	"Stopping it stops no sandbox: the next daemon takes them over.\n\n"
	"  --log-level LEVEL      error, warning, notice, info (the default) or debug\n"
	"  --http ADDRESS:PORT    serve HTTP, MCP and the console, as in 127.0.0.1:7080\n"
	"  --tls-cert FILE        with TLS: the certificate and its chain, as PEM\n"
	"  --tls-key FILE         and its key\n"
	"  --plain-http           allow an address other than loopback with no TLS\n"
	"  --origin URL           a name that clients use, as in https://cubby.example.com;\n"
	"                         may be repeated\n"
	"  --ports-domain DOMAIN  serve sandboxes' ports as PORT-SANDBOX.DOMAIN\n"
	"  --version              print the version\n"
	"  -h, --help             show this help; `man cubbyd` says more\n";

static struct gateway_plan gateway;

/* Root makes them, and never follows a link that the daemon's user could have left. */
static int make_folder(const char *path, mode_t mode, const struct passwd *user, struct error *err)
{
	auto_close int folder = -1;

	if (mkdir(path, mode) == 0 || errno == EEXIST)
		folder = open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
	if (folder < 0 || fchown(folder, user->pw_uid, user->pw_gid) < 0 ||
	    fchmod(folder, mode) < 0)
		return fail(err, ERR_UNAVAILABLE, "cannot make %s: %m; start cubbyd as root", path);
	return 0;
}

/* Each running sandbox takes two descriptors, and each command and client one. */
static void raise_limits(void)
{
	struct rlimit files = { 1 << 20, 1 << 20 };

	if (setrlimit(RLIMIT_NOFILE, &files) < 0 && getrlimit(RLIMIT_NOFILE, &files) == 0)
		(void)setrlimit(RLIMIT_NOFILE, &(struct rlimit){ files.rlim_max, files.rlim_max });
}

static int become_user(struct error *err)
{
	const struct passwd *user = getpwnam(DAEMON_USER);

	if (!user || user->pw_uid == 0)
		return fail(err, ERR_UNAVAILABLE,
			    "there is no user " DAEMON_USER "; install Cubby again");
	if (getuid() != 0 && getuid() != user->pw_uid)
		return fail(err, ERR_DENIED, "only root can start the daemon; run `sudo cubbyd`");
	raise_limits();
	if (make_folder(DAEMON_DIR, 0700, user, err) < 0 ||
	    make_folder(SOCKET_DIR, 0755, user, err) < 0)
		return -1;
	if (getuid() == 0 &&
	    (setgroups(0, NULL) < 0 || setresgid(user->pw_gid, user->pw_gid, user->pw_gid) < 0 ||
	     setresuid(user->pw_uid, user->pw_uid, user->pw_uid) < 0))
		return fail(err, ERR_INTERNAL, "cannot become the user " DAEMON_USER ": %m");
	/* Its memory holds tenants' variables and keys. */
	if (prctl(PR_SET_DUMPABLE, 0, 0, 0, 0) < 0 || chdir(DAEMON_DIR) < 0 ||
	    setenv("SQLITE_TMPDIR", DAEMON_DIR, 1) < 0)
		return fail(err, ERR_UNAVAILABLE, "cannot use " DAEMON_DIR ": %m");
	return 0;
}

/* The lock lasts as long as the process. */
static int be_the_only_one(struct error *err)
{
	int64_t deadline = deadline_in(HANDOVER_MS);
	int folder = open(DAEMON_DIR, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	while (flock(folder, LOCK_EX | LOCK_NB) < 0)
		if (deadline_left_ms(deadline) == 0 || usleep(5000) < 0)
			return fail(err, ERR_IN_USE, "another cubbyd is running");
	return 0;
}

/* Only root and the group cubby can connect. Returns the listener. */
static int open_socket(struct error *err)
{
	const struct sockaddr_un address = { AF_UNIX, SOCKET_PATH };
	int listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), result;

	(void)unlink(SOCKET_PATH);
	(void)umask(0117);
	result = bind(listener, (const struct sockaddr *)&address, sizeof address);
	(void)umask(077);
	if (listener < 0 || result < 0 || listen(listener, SOMAXCONN) < 0)
		return fail(err, ERR_UNAVAILABLE, "cannot listen on " SOCKET_PATH ": %m");
	return listener;
}

static _Noreturn void give_up(const struct error *err)
{
	log_announce(LOG_ERR, "fatal", "%s: %s", error_name(err->code), err->message);
	log_finish();
	exit(EXIT_FAILURE);
}

static void serve(void *unused)
{
	struct error err;
	const char *url;
	int listener;

	(void)unused;
	log_event(LOG_INFO, "startup", LOG_FIELDS("version", CUBBY_VERSION),
		  "cubbyd " CUBBY_VERSION " is starting");
	/* Clients wait in its queue until the sandboxes have been adopted. */
	listener = open_socket(&err);
	if (listener < 0 || store_open(&err) < 0 || adopt_all(&err) < 0)
		give_up(&err);
	if (trails_start() < 0 || retention_start() < 0 || pool_start() < 0) {
		(void)no_memory(&err);
		give_up(&err);
	}
	if (*gateway.url && gateway_start(&gateway, &err) < 0) {
		(void)unlink(SOCKET_PATH);
		give_up(&err);
	}
	if (!*gateway.url)
		gateway_resume();
	url = gateway_current() ? gateway_current()->url : "";
	log_announce(LOG_NOTICE, "listening", "listening on " SOCKET_PATH "%s%s",
		     *url ? " and " : "", url);
	notify_ready();
	client_serve(listener);
}

/* There is nothing to wind up: the next daemon recovers as it would from a crash. */
static void leave(void *unused)
{
	struct error err;

	(void)unused;
	(void)unlink(SOCKET_PATH);
	if (store_flush(&err) < 0)
		give_up(&err);
	log_event(LOG_NOTICE, "shutdown", NULL, "cubbyd has stopped; its sandboxes go on");
	log_finish();
	_exit(EXIT_SUCCESS);
}

static void on_signal(evutil_socket_t number, short what, void *unused)
{
	(void)number, (void)what;
	if (fiber_start(leave, unused) < 0)
		_exit(EXIT_FAILURE);
}

static int start_loop(struct error *err)
{
	struct event_config *config = event_config_new();

	/* Launchers are never waited for. */
	(void)signal(SIGCHLD, SIG_IGN);
	(void)signal(SIGPIPE, SIG_IGN);
	(void)signal(SIGXFSZ, SIG_IGN);
	if (!config ||
	    event_config_set_flag(config, EVENT_BASE_FLAG_NOLOCK | EVENT_BASE_FLAG_IGNORE_ENV) <
		    0 ||
	    !(fiber_loop = event_base_new_with_config(config)) ||
	    event_add(evsignal_new(fiber_loop, SIGTERM, on_signal, NULL), NULL) < 0 ||
	    event_add(evsignal_new(fiber_loop, SIGINT, on_signal, NULL), NULL) < 0 ||
	    fiber_start(serve, NULL) < 0)
		return no_memory(err);
	event_config_free(config);
	return 0;
}

static _Noreturn void leave_with_help(FILE *out)
{
	(void)fputs(help, out);
	exit(out == stdout ? EXIT_SUCCESS : 2);
}

static void read_options(int argc, char **argv, struct gateway_options *ret)
{
	static const struct option known[] = {
		{ "http", required_argument, NULL, 'a' },
		{ "tls-cert", required_argument, NULL, 'c' },
		{ "tls-key", required_argument, NULL, 'k' },
		{ "plain-http", no_argument, NULL, 'p' },
		{ "origin", required_argument, NULL, 'o' },
		{ "ports-domain", required_argument, NULL, 'd' },
		{ "log-level", required_argument, NULL, 'l' },
		{ "version", no_argument, NULL, 'v' },
		{ "help", no_argument, NULL, 'h' },
		{ NULL },
	};

	for (int code; (code = getopt_long(argc, argv, "h", known, NULL)) >= 0;) {
		if (code == 'a')
			ret->address = optarg;
		else if (code == 'c')
			ret->certificate = optarg;
		else if (code == 'k')
			ret->key = optarg;
		else if (code == 'p')
			ret->plain = true;
		else if (code == 'o' && ret->n_origins < ARRAY_LEN(ret->origins))
			ret->origins[ret->n_origins++] = optarg;
		else if (code == 'd')
			ret->ports_domain = optarg;
		else if (code == 'l' && log_level_named(optarg) >= 0)
			log_level = log_level_named(optarg);
		else if (code == 'v')
			exit(puts("cubbyd " CUBBY_VERSION) == EOF);
		else
			leave_with_help(code == 'h' ? stdout : stderr);
	}
	if (optind < argc || (!ret->address && (ret->certificate || ret->key || ret->plain ||
						ret->n_origins || ret->ports_domain)))
		leave_with_help(stderr);
}

int main(int argc, char **argv)
{
	struct gateway_options options = { 0 };
	struct error err;

	if (fs_fill_standard_streams() < 0)
		return EXIT_FAILURE;
	notify_start();
	(void)setvbuf(stderr, NULL, _IOLBF, 0);
	read_options(argc, argv, &options);
	(void)umask(077);
	if (log_start(&err) < 0 ||
	    (options.address && gateway_plan(&options, &gateway, &err) < 0) ||
	    become_user(&err) < 0 || be_the_only_one(&err) < 0 || start_loop(&err) < 0)
		give_up(&err);
	return event_base_loop(fiber_loop, EVLOOP_NO_EXIT_ON_EMPTY) < 0;
}
