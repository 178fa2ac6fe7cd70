#include "supervisor/gateway/e2b/parts.h"

/*
 * Browsers and JavaScript's runtimes send a backslash as it is, and start their boundaries with a
 * dash. Python's httpx does neither.
 */
int parts_open(struct parts *parts, const char *type, struct api_source source, struct error *err)
{
	parts->form = form_open(type, source, err);
	if (!parts->form)
		return -1;
	parts->doubled = !starts_with(parts->form->delimiter, "\r\n---");
	return 0;
}

void parts_done(struct parts *parts)
{
	free(parts->form);
}

static void undouble(char *name)
{
	char *to = name;

	for (; *name; name += starts_with(name, "\\\\") ? 2 : 1)
		*to++ = *name;
	*to = '\0';
}

static ssize_t read_part(void *context, const char **ret_piece, struct error *err)
{
	return form_read(((struct parts *)context)->form, ret_piece, err);
}

/* No worker's limit sees these bytes, and gzip can make a great many of a few. */
static int skip(struct parts *parts, struct api_source source, struct error *err)
{
	const char *piece;
	ssize_t n;

	while (parts->skipped <= PARTS_MAX_SKIPPED) {
		if ((n = source.read(source.context, &piece, err)) <= 0)
			return (int)n;
		parts->skipped += (size_t)n;
	}
	return fail(err, ERR_INVALID_ARGUMENT,
		    "the form holds over 1 MiB besides its files; name each file's part \"file\"");
}

int parts_next(struct parts *parts, struct error *err)
{
	struct form *form = parts->form;
	int found;

	for (;; parts->skipped += FORM_MAX_HEADERS) {
		if (skip(parts, parts_source(parts, false), err) < 0 ||
		    (found = form_next(form, err)) < 0)
			return -1;
		if (!found) {
			parts->skipped += form->end - form->start + form->piece_size;
			return skip(parts, form->source, err);
		}
		if (streq(form->name, "file"))
			break;
	}
	if (parts->doubled)
		undouble(form->filename);
	return 1;
}

static ssize_t read_only_part(void *context, const char **ret_piece, struct error *err)
{
	ssize_t n = read_part(context, ret_piece, err);

	if (n != 0 || (n = parts_next(context, err)) <= 0)
		return n;
	return fail(err, ERR_INVALID_ARGUMENT,
		    "with `path` a form holds one file; for several, leave it out");
}

struct api_source parts_source(struct parts *parts, bool only)
{
	return (struct api_source){ only ? read_only_part : read_part, parts,
				    EXCHANGE_UNKNOWN_SIZE };
}
