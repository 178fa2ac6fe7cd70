#include "supervisor/files/descent.h"

#include "common/fs.h"
#include "supervisor/files/entry.h"

/* A folder that is still to be entered, or to be left. They form a stack. */
struct step {
	struct step *next;
	ino_t parent;
	bool entered;
	char name[];
};

static void pop(struct step **steps)
{
	struct step *step = *steps;

	*steps = step->next;
	free(step);
}

static void steps_done(struct step **steps)
{
	while (*steps)
		pop(steps);
}

static int push(struct step **steps, ino_t parent, const char *name, struct error *err)
{
	size_t size = strlen(name) + 1;
	struct step *step = malloc(sizeof *step + size);

	if (!step)
		return fail(err, ERR_LIMIT_REACHED,
			    "the names of the folders take too much memory; remove some of them");
	*step = (struct step){ *steps, parent };
	memcpy(step->name, name, size);
	*steps = step;
	return 0;
}

static int open_folder(int dir, const char *name)
{
	return fs_open(dir, name, O_RDONLY | O_DIRECTORY, 0, RESOLVE_NO_SYMLINKS | RESOLVE_NO_XDEV);
}

int descent_move(int *dir, const char *name)
{
	auto_close int from = take_fd(dir);

	*dir = open_folder(from, name);
	return *dir < 0 ? -1 : 0;
}

/* ext4 and tmpfs both give each entry's type. */
static int list(const struct descent *descent, int dir, const char *name, struct step **steps,
		struct error *err)
{
	auto_closedir DIR *listing = fs_list(dir);
	struct stat status;

	if (!listing || fstat(dir, &status) < 0)
		return entry_fail(err, "list", name);
	for (struct dirent *found; (found = fs_next(listing));)
		if ((found->d_type == DT_DIR
			     ? push(steps, status.st_ino, found->d_name, err)
			     : descent->visit(descent->context, dir, found->d_name, err)) < 0)
			return -1;
	return errno ? entry_fail(err, "list", name) : 0;
}

static int go_down(const struct descent *descent, int *dir, struct step **steps, struct error *err)
{
	struct step *step = *steps;

	step->entered = true;
	if (descent_move(dir, step->name) < 0)
		return entry_fail(err, "open", step->name);
	if (descent->enter && descent->enter(descent->context, step->name, err) < 0)
		return -1;
	return list(descent, *dir, step->name, steps, err);
}

/* Had the folder been moved after all, ".." could lead out of the tree. */
static int go_up(const struct descent *descent, int *dir, struct step **steps, struct error *err)
{
	const struct step *step = *steps;
	auto_close int folder = take_fd(dir);
	struct stat status;

	*dir = open_folder(folder, "..");
	if (*dir < 0 || fstat(*dir, &status) < 0)
		return entry_fail(err, "leave", step->name);
	if (status.st_ino != step->parent)
		return fail(err, ERR_UNAVAILABLE, QUOTED " was moved while it was read; try again",
			    step->name);
	if (descent->leave(descent->context, *dir, step->name, folder, err) < 0)
		return -1;
	pop(steps);
	return 0;
}

int descent_run(const struct descent *descent, int top, struct error *err)
{
	__attribute__((cleanup(steps_done))) struct step *steps = NULL;
	auto_close int dir = open_folder(top, ".");
	int result = dir < 0 ? entry_fail(err, "open", ".") : list(descent, dir, ".", &steps, err);

	while (result == 0 && steps)
		result = (steps->entered ? go_up : go_down)(descent, &dir, &steps, err);
	return result;
}

static int remove_file(void *context, int dir, const char *name, struct error *err)
{
	(void)context;
	return unlinkat(dir, name, 0) < 0 ? entry_fail(err, "remove", name) : 0;
}

static int remove_folder(void *context, int dir, const char *name, int folder, struct error *err)
{
	(void)context, (void)folder;
	return unlinkat(dir, name, AT_REMOVEDIR) < 0 ? entry_fail(err, "remove", name) : 0;
}

int descent_empty(int top, struct error *err)
{
	return descent_run(&(struct descent){ remove_file, .leave = remove_folder }, top, err);
}
