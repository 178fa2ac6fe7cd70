#include "supervisor/remote/host_files.h"

#include <fcntl.h>

static const char *const paths[HOST_FILES] = { "/etc/resolv.conf", "/etc/hosts" };
static int files[HOST_FILES] = { -1, -1 };

void host_files_open(void)
{
	for (int i = 0; i < HOST_FILES; i++)
		files[i] = open(paths[i], O_RDONLY | O_CLOEXEC);
}

int host_files_get(enum host_file file)
{
	return files[file];
}
