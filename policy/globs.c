/*
 * The matcher keeps the set of places in the path that the glob so far can reach. It never goes
 * back, so no name that a workload chooses can make it slow.
 */
#include "policy/globs.h"

#include "common/text.h"

#include <fnmatch.h>

struct match {
	const char *path;
	size_t length;
	locale_t locale;
	bool reached[GLOBS_MAX_PATH];
};

/* A byte that is not UTF-8 counts as a character. */
static size_t char_length(const char *text)
{
	size_t length = text_char_length(text);

	return length > 0 ? length : 1;
}

/* Any number of whole folders. */
static void skip_folders(struct match *match)
{
	bool started = false;

	for (size_t i = 0; i <= match->length; i++) {
		match->reached[i] |= started && match->path[i - 1] == '/';
		started |= match->reached[i];
	}
}

static void skip_text(struct match *match, bool across_folders)
{
	for (size_t i = 0; i < match->length; i++)
		if (match->reached[i] && (across_folders || match->path[i] != '/'))
			match->reached[i + char_length(match->path + i)] = true;
}

/* The length of what stands for one character: a set in brackets, an escape, or itself. */
static size_t token_length(const char *glob, const char *end)
{
	const char *next = glob + 1;

	if (glob[0] == '\\' && next < end)
		return 1 + char_length(next);
	if (glob[0] != '[')
		return char_length(glob);
	next += next < end && (*next == '!' || *next == '^');
	for (const char *first = next; next < end; next++) {
		const char *class_end = starts_with(next, "[:") ? strstr(next, ":]") : NULL;

		if (*next == ']' && next > first)
			return (size_t)(next + 1 - glob);
		next = class_end ? class_end + 1 : next + (*next == '\\');
	}
	return 1;
}

static bool in_set(const char *token, size_t size, const char *text, locale_t locale)
{
	auto_free char *set = strndup(token, size);
	locale_t before = uselocale(locale);
	char character[5] = "";
	bool found;

	memcpy(character, text, char_length(text));
	found = set && fnmatch(set, character, FNM_PATHNAME) == 0;
	(void)uselocale(before);
	return found;
}

static bool token_matches(const char *token, size_t size, const char *text, locale_t locale)
{
	size_t escaped = token[0] == '\\' && size > 1;

	if (token[0] == '?')
		return text[0] != '/';
	if (token[0] == '[' && size > 1)
		return in_set(token, size, text, locale);
	return size - escaped == char_length(text) &&
	       memcmp(token + escaped, text, size - escaped) == 0;
}

/* Moves each place on by one character, or drops it. Returns whether any is left. */
static bool step(struct match *match, const char *token, size_t size)
{
	bool any = false;

	match->reached[match->length] = false;
	for (size_t i = match->length; i-- > 0;) {
		if (match->reached[i] && token_matches(token, size, match->path + i, match->locale))
			any = match->reached[i + char_length(match->path + i)] = true;
		match->reached[i] = false;
	}
	return any;
}

static bool follow(struct match *match, const char *glob, const char *end)
{
	for (const char *next = glob; next < end;) {
		size_t stars = strspn(next, "*");
		size_t size = stars > 0 ? stars : token_length(next, end);
		bool whole_part = (next == glob || next[-1] == '/') && next[size] == '/';

		if (stars > 1 && whole_part && next + size < end) {
			skip_folders(match);
			size++;
		} else if (stars > 0) {
			skip_text(match, stars > 1);
		} else if (!step(match, next, size)) {
			return false;
		}
		next += size;
	}
	return true;
}

static void start(struct match *match, const char *path, locale_t locale)
{
	match->path = path;
	match->length = strlen(path);
	match->locale = locale;
	memset(match->reached, 0, match->length + 1);
	match->reached[0] = true;
}

bool globs_exclude(const char *glob, const char *path, bool is_folder, locale_t locale)
{
	const char *end = glob + strlen(glob);
	bool folders_only = false;
	struct match match;

	for (; end > glob && end[-1] == '/'; end--)
		folders_only = true;
	start(&match, path, locale);
	if (!memchr(glob, '/', (size_t)(end - glob)))
		skip_folders(&match);
	while (glob < end && (glob[0] == '/' || starts_with(glob, "./")))
		glob++;
	if (!follow(&match, glob, end))
		return false;
	for (size_t i = 0; i < match.length; i++)
		if (match.reached[i] && path[i] == '/')
			return true;
	return match.reached[match.length] && (is_folder || !folders_only);
}

bool globs_match(const char *glob, size_t length, const char *path, locale_t locale)
{
	struct match match;

	start(&match, path, locale);
	return follow(&match, glob, glob + length) && match.reached[match.length];
}
