#include "supervisor/files/entry.h"

const char *entry_normalise(const char *name, char path[PATH_MAX])
{
	size_t used = 0, depth = 0;

	if (name[0] == '/')
		return "is an absolute path";
	for (size_t length; *name; name += length + (name[length] == '/')) {
		length = strcspn(name, "/");
		if (length == 0 || (length == 1 && name[0] == '.'))
			continue;
		if (length == 2 && name[0] == '.' && name[1] == '.')
			return "has '..' in it";
		if (length > NAME_MAX)
			return "has a part longer than 255 bytes";
		if (used + (used > 0) + length >= PATH_MAX)
			return "is longer than 4095 bytes";
		if (++depth > ENTRY_MAX_DEPTH)
			return "is more than 512 levels deep";
		if (used > 0)
			path[used++] = '/';
		memcpy(path + used, name, length);
		used += length;
	}
	path[used] = '\0';
	return NULL;
}

const char *entry_split(const char *path, char parent[PATH_MAX])
{
	const char *slash = strrchr(path, '/');
	size_t length = slash ? (size_t)(slash - path) : 1;

	memcpy(parent, slash ? path : ".", length);
	parent[length] = '\0';
	return slash ? slash + 1 : path;
}

void entry_error_set(struct error *err, const char *verb, const char *path)
{
	enum error_code code = ERR_INTERNAL;

	if (errno == ENOSPC || errno == EDQUOT)
		code = ERR_DISK_FULL;
	else if (errno == EACCES || errno == EPERM || errno == EROFS)
		code = ERR_DENIED;
	error_set(err, code, "cannot %s " QUOTED ": %m", verb, path);
}
