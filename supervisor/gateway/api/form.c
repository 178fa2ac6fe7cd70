#include "supervisor/gateway/api/form.h"

#include <sys/param.h>

#define DISPOSITION "\r\nContent-Disposition:"

static int malformed(const char *fault, struct error *err)
{
	return fail(err, ERR_INVALID_ARGUMENT, "the form %s; send it again", fault);
}

/*
 * Copies the value of `; name=value` or `; name="value"`, or else nothing. As in HTML's forms, a
 * backslash is only itself, and three characters are percent-encoded. False if it does not fit.
 */
static bool find_parameter(const char *text, const char *name, char *value, size_t size)
{
	static const char *const escapes[] = { "%22\"", "%0D\r", "%0A\n" };
	size_t length = 0, used = 0;

	for (bool found = false; !found; text += found ? 0 : length + (text[length] == '"')) {
		text += strcspn(text, ";\r");
		if (*text++ != ';')
			return *value = '\0', true;
		text += strspn(text, " \t");
		length = strcspn(text, "=;\r");
		found = length == strlen(name) && strncasecmp(text, name, length) == 0;
		text += length + (text[length] == '=');
		length = *text == '"' ? strcspn(++text, "\"\r") : strcspn(text, "; \t\r");
	}
	for (size_t i = 0; i < length && used < size; i++, used++) {
		value[used] = text[i];
		for (size_t j = 0; j < ARRAY_LEN(escapes); j++)
			if (strncmp(text + i, escapes[j], 3) == 0) {
				value[used] = escapes[j][3];
				i += 2;
				break;
			}
	}
	value[MIN(used, size - 1)] = '\0';
	return used < size;
}

struct form *form_open(const char *type, struct api_source source, struct error *err)
{
	char boundary[FORM_MAX_BOUNDARY + 1];
	struct form *form;

	if (strncasecmp(type, FORM_TYPE, strlen(FORM_TYPE)) != 0 ||
	    !find_parameter(type, "boundary", boundary, sizeof boundary) || !*boundary) {
		error_set(err, ERR_INVALID_ARGUMENT,
			  "a form is " FORM_TYPE ", with a boundary; to send raw bytes, use PUT");
		return NULL;
	}
	form = malloc(sizeof *form);
	if (!form)
		return (void)api_no_memory(err), NULL;
	memset(form, 0, offsetof(struct form, buffer));
	form->source = source;
	(void)stpcpy(stpcpy(form->delimiter, "\r\n--"), boundary);
	form->end = (size_t)(stpcpy(form->buffer, "\r\n") - form->buffer); /* For the first one. */
	return form;
}

/* Adds at least one byte to those that are unread, which are far fewer than the buffer holds. */
static int read_more(struct form *form, struct error *err)
{
	size_t size;

	if (form->piece_size == 0) {
		const ssize_t n = form->source.read(form->source.context, &form->piece, err);

		if (n <= 0)
			return n < 0 ? -1 : malformed("is cut short", err);
		form->piece_size = (size_t)n;
	}
	memmove(form->buffer, form->buffer + form->start, form->end - form->start);
	form->end -= form->start;
	form->start = 0;
	size = MIN(form->piece_size, sizeof form->buffer - form->end);
	memcpy(form->buffer + form->end, form->piece, size);
	form->end += size;
	form->piece += size;
	form->piece_size -= size;
	return 0;
}

static char *find(struct form *form, const char *text)
{
	return memmem(form->buffer + form->start, form->end - form->start, text, strlen(text));
}

/* A delimiter counts only with what must follow it: a line's end, or "--" after the last. */
ssize_t form_read(struct form *form, const char **ret_piece, struct error *err)
{
	const size_t length = strlen(form->delimiter);

	while (!form->ended) {
		const char *start = form->buffer + form->start,
			   *found = find(form, form->delimiter);
		const size_t unread = form->end - form->start;
		const size_t size = found ? (size_t)(found - start) : unread - MIN(unread, length);

		if (size > 0) {
			*ret_piece = start;
			form->start += size;
			return (ssize_t)size;
		}
		if (found && unread >= length + 2)
			return memcmp(found + length, "\r\n", 2) == 0 ||
					       memcmp(found + length, "--", 2) == 0
				       ? 0
				       : malformed("holds its own boundary", err);
		if (read_more(form, err) < 0)
			return -1;
	}
	return 0;
}

static int read_headers(struct form *form, struct error *err)
{
	const char *start, *disposition;
	char *end;

	while (!(end = find(form, "\r\n\r\n")) && form->end - form->start < FORM_MAX_HEADERS + 4)
		if (read_more(form, err) < 0)
			return -1;
	start = form->buffer + form->start;
	if (!end || (size_t)(end - start) > FORM_MAX_HEADERS)
		return malformed("has a part with over 8 KiB of headers", err);
	form->start = (size_t)(end - form->buffer) + strlen("\r\n\r\n");
	*end = '\0';
	disposition =
		strlen(start) == (size_t)(end - start) ? strcasestr(start, DISPOSITION) : NULL;
	if (!disposition)
		return malformed("has a part with no proper Content-Disposition", err);
	disposition += strlen(DISPOSITION);
	if (!find_parameter(disposition, "name", form->name, sizeof form->name) ||
	    !find_parameter(disposition, "filename", form->filename, sizeof form->filename))
		return malformed("has a part whose name is too long", err);
	return 1;
}

int form_next(struct form *form, struct error *err)
{
	const char *piece;
	ssize_t n;

	while ((n = form_read(form, &piece, err)) > 0)
		continue;
	if (n < 0 || form->ended)
		return (int)n;
	form->start += strlen(form->delimiter);
	form->ended = form->buffer[form->start] == '-';
	return form->ended ? 0 : read_headers(form, err);
}
