#include "policy/file_rules.h"

#include "policy/globs.h"

bool file_rules_cover(const char *glob, const char *path, locale_t locale)
{
	size_t length = strlen(glob);

	if ((glob[0] == '/') != (path[0] == '/'))
		return false;
	return globs_match(glob, length, path, locale) ||
	       (length > 3 && streq(glob + length - 3, "/**") &&
		globs_match(glob, length - 3, path, locale));
}

static struct file_rights rights_of(const FileRule *rule)
{
	return (struct file_rights){
		(rule->read ? MAY_READ : 0) | (rule->write ? MAY_WRITE | MAY_APPEND : 0) |
			(rule->append ? MAY_APPEND : 0) | (rule->remove ? MAY_REMOVE : 0),
		rule->max_size > 0 ? rule->max_size : UINT64_MAX,
	};
}

struct file_rights file_rules_judge(const struct file_rules *rules, const char *path)
{
	if (rules->count > 0 && strlen(path) >= GLOBS_MAX_PATH)
		return (struct file_rights){ 0 };
	for (size_t i = 0; path[0] && i < rules->count; i++)
		if (file_rules_cover(rules->list[i]->path, path, rules->locale))
			return rights_of(rules->list[i]);
	return (struct file_rights){ MAY_ALL, UINT64_MAX };
}
