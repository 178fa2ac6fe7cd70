/* The kernel's own counts tell whether a command met a limit, or missed a network. */
#include "launcher/init/init.h"

#include <fcntl.h>

uint64_t counts_read(int fd, const char *label)
{
	char text[512] = "";
	const char *at = pread(fd, text, sizeof text - 1, 0) < 0 ? NULL : strstr(text, label);

	return at ? strtoull(at + strlen(label), NULL, 10) : 0;
}

/* /proc/net/snmp has a line of names and then a line of their values, for each protocol. */
static uint64_t counts_in_table(const char *table, const char *name)
{
	const char *at = strstr(table, name), *value = at ? strchr(at, '\n') : NULL;

	for (; value && at > table && *at != '\n'; at--)
		if (*at == ' ')
			value = strchr(value + 1, ' ');
	return value ? strtoull(value, NULL, 10) : 0;
}

/* The file stays open: a command waits for this, and opening would take most of the time. */
uint64_t counts_lost_traffic(void)
{
	static int fd = -1;
	char table[4096] = "";

	if (fd < 0)
		fd = open("/proc/1/net/snmp", O_RDONLY | O_CLOEXEC);
	if (pread(fd, table, sizeof table - 1, 0) < 0)
		return 0;
	return counts_in_table(table, " OutNoRoutes ") + counts_in_table(table, " NoPorts ");
}
