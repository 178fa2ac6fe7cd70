#include "supervisor/restore/restore.h"

/* A later release may have changed any of the stored formats, and not this one. */
enum heading heading_judge(const char *text)
{
	char format[10], version[64];

	if (sscanf(text, "format %9[0-9]", format) != 1 || *format == '0')
		return HEADING_BAD;
	if (strtoul(format, NULL, 10) > BACKUP_FORMAT)
		return HEADING_NEWER;
	if (sscanf(text, "format %*[0-9] cubby %63s", version) != 1)
		return HEADING_BAD;
	return strverscmp(version, CUBBY_VERSION) > 0 ? HEADING_NEWER : HEADING_KNOWN;
}
