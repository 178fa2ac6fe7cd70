#include "policy/snapshot_name.h"

bool snapshot_name_parse(const char *text, const char *tenant, char ret[SNAPSHOT_NAME_SIZE])
{
	char *tag;

	if (starts_with(text, tenant) && text[strlen(tenant)] == '/')
		text += strlen(tenant) + 1;
	if (strlen(text) >= SNAPSHOT_NAME_SIZE)
		return false;
	(void)stpcpy(ret, text);
	if ((tag = strchr(ret, ':')))
		*tag++ = '\0';
	if (!rule_name_ok(ret) || (tag && !rule_name_ok(tag)))
		return false;
	if (tag && !streq(tag, "default"))
		tag[-1] = ':';
	return true;
}
