/* The kernel's own counts tell, at no cost to a start, whether a failed command missed a network.
 */
#include "launcher/init/init.h"

#include "common/fs.h"

/* /proc/net/snmp has a line of names and then a line of their values, for each protocol. */
static bool counted(const char *table, const char *name)
{
	const char *at = strstr(table, name), *value = at ? strchr(at, '\n') : NULL;

	for (; value && at > table && *at != '\n'; at--)
		if (*at == ' ')
			value = strchr(value + 1, ' ');
	return value && value[1] != '0';
}

bool traffic_was_lost(void)
{
	auto_close int fd = open("/proc/1/net/snmp", O_RDONLY | O_CLOEXEC);
	char table[4096] = "";

	return fd >= 0 && fs_read_full(fd, table, sizeof table - 1) > 0 &&
	       (counted(table, " OutNoRoutes ") || counted(table, " NoPorts "));
}
