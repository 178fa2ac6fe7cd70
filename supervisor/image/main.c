/* cubby-image, behind `cubby image`. It runs as root, and leaves all parsing to cells (cell.h). */
#include "common/fs.h"
#include "common/paths.h"
#include "common/text.h"
#include "policy/file.h"
#include "supervisor/image/cell.h"
#include "supervisor/image/import.h"
#include "supervisor/image/list.h"

#include <signal.h>

enum { EXIT_USAGE = 2 };

static const char help[] =
	"Usage: cubby image import NAME SRC\n"
	"       cubby image ls [--json]\n"
	"       cubby image rm NAME\n"
	"\n"
	"An image is a root filesystem for sandboxes. An environment in the policy chooses one\n"
	"with `image: NAME`. These commands need root, and no daemon.\n"
	"\n"
	"  import  Store SRC under NAME, and print its id. If NAME is taken, new sandboxes get\n"
	"          the new image, and those that exist keep the old one.\n"
	"  ls      List the images, and earlier versions that are still in use.\n"
	"  rm      Remove an image. Refused while a sandbox or a snapshot uses it.\n"
	"\n"
	"SRC is told by its content. It may be a root filesystem, an OCI layout, or what\n"
	"`docker save` writes: as a folder, or as a tar (plain, gzip, zstd, xz or bzip2), which\n"
	"may come from a pipe, or from - for standard input.\n"
	"\n"
	"It may also be an image in a registry, as docker://REFERENCE, or only REFERENCE if no\n"
	"file has that name. This needs skopeo, and uses root's logins from `skopeo login` or\n"
	"`docker login`.\n"
	"\n"
	"  sudo cubby image import debian debian:12\n"
	"  docker save app:latest | sudo cubby image import app -\n"
	"\n"
	"Exit status: 0 on success, 1 on failure, 2 on bad usage.\n";

struct request {
	struct shelf shelf;
	char *args[2];
	bool json;
};

/* What stays only takes room, so the command has still done its work. */
static void sweep(const struct shelf *shelf)
{
	struct error err;

	if (shelf_sweep(shelf, &err) < 0)
		text_say("unused layers stay until the next import or removal: %s", err.message);
}

static int import(const struct request *request, struct error *err)
{
	int result;

	/* For the room that an import which was killed may have taken. The next tells of a failure.
	 */
	(void)shelf_sweep(&request->shelf, err);
	result = image_import(&request->shelf, request->args[0], request->args[1], err);
	sweep(&request->shelf);
	return result;
}

static int list(const struct request *request, struct error *err)
{
	return image_list(&request->shelf, request->json, err);
}

static void mention_environments(const char *name)
{
	auto_close int fd = open(POLICY_PATH, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
	struct policy_file file;
	struct error ignored;

	if (fd < 0 || policy_file_read(fd, &file, &ignored) < 0)
		return;
	for (size_t i = 0; i < file.policy->n_environments; i++)
		if (streq(file.policy->environments[i]->image, name))
			text_say(
				"the policy's environment '%s' names this image; no sandbox can be "
				"made with it until '%s' is imported again",
				file.policy->environments[i]->name, name);
	frame_message_free(&file.policy);
}

static int remove_image(const struct request *request, struct error *err)
{
	int result = shelf_remove(&request->shelf, request->args[0], err);

	if (result == 0)
		mention_environments(request->args[0]);
	sweep(&request->shelf);
	return result;
}

static const struct command {
	const char *name;
	size_t n_args; /* The first is an image's name. */
	const char *usage;
	int (*run)(const struct request *request, struct error *err);
} commands[] = {
	{ "import", 2, "give a NAME and a SRC", import },
	{ "ls", 0, "this takes no argument but --json", list },
	{ "rm", 1, "give one NAME", remove_image },
};

static int run(const struct command *command, struct request *request, struct error *err)
{
	const char *name = request->args[0];

	if (geteuid() != 0)
		return fail(err, ERR_DENIED, "only root may manage images; run it again with sudo");
	if (name && streq(name, "host"))
		return fail(err, ERR_INVALID_ARGUMENT,
			    "'host' stands for the host's own system, and is no image's name");
	if (name && !rule_name_ok(name))
		return fail(err, ERR_INVALID_ARGUMENT,
			    QUOTED " cannot be an image's name; use " NAME_RULE, name);
	if (shelf_open(&request->shelf, err) < 0 || command->run(request, err) < 0)
		return -1;
	if (fflush(stdout) != 0 || ferror(stdout))
		return fail(err, ERR_UNAVAILABLE, "cannot write to standard output: %m");
	return 0;
}

static int finish(const struct command *command, struct request *request)
{
	struct error err;
	int result = run(command, request, &err);

	shelf_done(&request->shelf);
	if (result == 0)
		return EXIT_SUCCESS;
	if (cell_interruption() && signal(cell_interruption(), SIG_DFL) != SIG_ERR)
		(void)raise(cell_interruption());
	text_say("%s: %s", error_name(err.code), err.message);
	return EXIT_FAILURE;
}

static int bad_usage(const char *what)
{
	text_say("%s: %s; see `cubby image --help`", error_name(ERR_INVALID_ARGUMENT), what);
	return EXIT_USAGE;
}

static int dispatch(const struct command *command, char **args)
{
	struct request request = { NO_SHELF };
	size_t count = 0;

	for (; *args; args++) {
		if (command->run == list && streq(*args, "--json"))
			request.json = true;
		else if ((*args)[0] == '-' && (*args)[1] != '\0')
			return bad_usage("the only option is --json, for ls");
		else if (count++ < command->n_args)
			request.args[count - 1] = *args;
	}
	return count == command->n_args ? finish(command, &request) : bad_usage(command->usage);
}

int main(int argc, char **argv)
{
	if (fs_fill_standard_streams() < 0)
		return EXIT_FAILURE;
	(void)umask(022);
	(void)signal(SIGCHLD, SIG_DFL);
	(void)signal(SIGPIPE, SIG_IGN);
	(void)signal(SIGXFSZ, SIG_IGN);
	(void)setvbuf(stderr, NULL, _IOLBF, 0);
	for (int i = 1; i < argc; i++)
		if (streq(argv[i], "--help") || streq(argv[i], "-h"))
			return fputs(help, stdout) < 0 || fflush(stdout) != 0;
	for (size_t i = 0; argc > 1 && i < ARRAY_LEN(commands); i++)
		if (streq(argv[1], commands[i].name))
			return dispatch(&commands[i], argv + 2);
	return bad_usage("choose import, ls or rm");
}
