#include "supervisor/daemon/names.h"

int names_resolve(const char *tenant, const char *text, char ret[ID_LENGTH + 1], struct error *err)
{
	(void)tenant;
	if (!rule_name_ok(text) || strlen(text) != ID_LENGTH)
		return fail(err, ERR_NOT_FOUND,
			    "there is no such snapshot; `cubby snapshot ls` lists yours");
	(void)stpcpy(ret, text);
	return 0;
}
