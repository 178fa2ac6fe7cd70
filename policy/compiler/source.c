#include "policy/compiler/source.h"

#include "common/fs.h"
#include "common/text.h"

#include <stdarg.h>

struct problem {
	struct place place;
	const char *message;
};

int source_read(struct arena *arena, const char *path, struct source *ret, struct error *err)
{
	/* Opening /dev/stdin fails where it is a socket, or a pipe that another user made. */
	auto_close int fd = streq(path, "/dev/stdin") || streq(path, "-")
				    ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)
				    : open(path, O_RDONLY | O_NOCTTY | O_CLOEXEC);
	char *text = arena_alloc(arena, SOURCE_MAX_SIZE + 1);
	ssize_t size = fd < 0 ? -1 : fs_read_full(fd, text, SOURCE_MAX_SIZE + 1);

	if (size < 0)
		return fail(err,
			    errno == ENOENT   ? ERR_FILE_NOT_FOUND
			    : errno == EACCES ? ERR_DENIED
					      : ERR_INVALID_ARGUMENT,
			    "cannot read %s: %m", path);
	if ((size_t)size > SOURCE_MAX_SIZE) {
		errno = EFBIG;
		return fail(err, ERR_INVALID_ARGUMENT, "%s is larger than a policy may be, %d MiB",
			    path, (int)(SOURCE_MAX_SIZE / MIB));
	}
	*ret = (struct source){ arena, path, text, (size_t)size };
	return 0;
}

void source_blame(struct source *source, struct place place, const char *format, ...)
{
	struct problem problem = { place };
	char message[1024];
	va_list args;

	va_start(args, format);
	(void)vsnprintf(message, sizeof message, format, args);
	va_end(args);
	problem.message = arena_printf(source->arena, "%s", message);
	arena_push(source->arena, source->problems, source->n_problems, problem);
}

const char *source_without_secret(struct source *source, const char *text)
{
	const char *at = strrchr(text, '@');

	return at ? arena_printf(source->arena, "...%s", at) : text;
}

static int compare_problems(const void *left, const void *right)
{
	const struct problem *a = left, *b = right;

	if (a->place.line != b->place.line)
		return a->place.line < b->place.line ? -1 : 1;
	if (a->place.column != b->place.column)
		return a->place.column < b->place.column ? -1 : 1;
	return strcmp(a->message, b->message);
}

void source_print_problems(struct source *source, FILE *out)
{
	if (source->n_problems > 0)
		qsort(source->problems, source->n_problems, sizeof *source->problems,
		      compare_problems);
	for (size_t i = 0; i < source->n_problems; i++) {
		const struct problem *problem = &source->problems[i];

		/* What an anchor holds is read again for each of its aliases. */
		if (i > 0 && compare_problems(problem - 1, problem) == 0)
			continue;
		text_print(out, source->name);
		(void)fprintf(out, ":%u:%u: ", problem->place.line, problem->place.column);
		text_print(out, problem->message);
		(void)fputc('\n', out);
	}
}
