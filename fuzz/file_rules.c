/* A glob, a NUL and a path: the rule covers the path just when a plain matcher says that it does.
 */
#include "policy/file_rules.h"
#include "policy/rules.h"

#include <assert.h>

#define MAX_COMPARED 24 /* The plain matcher goes back, and so is slow. */

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static bool plain_match(const char *glob, const char *path, bool starts_part)
{
	size_t stars = strspn(glob, "*");
	bool folders = stars > 1 && starts_part && glob[stars] == '/';

	if (stars == 0) {
		if (!*glob || !*path)
			return *glob == *path;
		return (*glob == '?' ? *path != '/' : *glob == *path) &&
		       plain_match(glob + 1, path + 1, *glob == '/');
	}
	for (const char *rest = path;; rest++) {
		if ((!folders || rest == path || rest[-1] == '/') &&
		    plain_match(glob + stars + folders, rest, folders))
			return true;
		if (!*rest || (stars == 1 && *rest == '/'))
			return false;
	}
}

static bool is_plain(const char *text)
{
	for (const char *next = text; *next; next++)
		if ((unsigned char)*next > 127 || strchr("[\\", *next))
			return false;
	return strlen(text) <= MAX_COMPARED && rule_relative_ok(text);
}

static bool plainly_covers(char *glob, const char *path)
{
	char *last = strrchr(glob, '/');

	if (plain_match(glob, path, true))
		return true;
	if (!last || !streq(last, "/**"))
		return false;
	*last = '\0';
	return plain_match(glob, path, true);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	auto_free char *glob = memcpy(calloc(1, size + 2), data, size);
	const char *path = glob + strlen(glob) + 1;
	FileRule rule = FILE_RULE__INIT, *list[] = { &rule };
	unsigned allowed;

	rule.path = glob;
	allowed = file_rules_judge(&(struct file_rules){ list, 1 }, path).allowed;
	assert(allowed == 0 || allowed == MAY_ALL);
	if (is_plain(glob) && is_plain(path))
		assert((allowed == 0) == plainly_covers(glob, path));
	return 0;
}
