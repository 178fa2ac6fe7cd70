/* cubbyd's advice names the command line's commands and flags. A client of the API has neither. */
#include "supervisor/gateway/api/api.h"

#define TIMEOUT "--timeout"

static const char *const wordings[][2] = {
	{ "`cubby ls`", "GET /v1/sandboxes" },
	{ "`cubby inspect`", "GET /v1/sandboxes/{id}" },
	{ "`cubby ps`", "GET /v1/sandboxes/{id}/commands" },
	{ "run `cubby resume`", "POST /v1/sandboxes/{id}/resume" },
	{ "run `cubby detach`", "POST /v1/sandboxes/{id}/detach" },
	{ "`cubby snapshot ls`", "GET /v1/snapshots" },
	{ "`cubby workspace ls`", "GET /v1/workspaces" },
	{ "`cubby token ls`", "GET /v1/tokens" },
	{ "`cubby approval ls`", "GET /v1/approvals" },
	{ "with --agent", "with `agent`" },
	{ "with --background", "with `background`" },
	{ "with --exclude", "with `excludes`" },
	{ "with --shared NAME", "with `shared`" },
	{ "leave out --tenant", "leave out `tenant`" },
	{ "--in or --from", "an archive or `snapshot`" },
};

static void replace(struct error *err, const char *at, const char *old, const char *new)
{
	const struct error original = *err;
	const int start = (int)(at - err->message);

	error_set(err, original.code, "%.*s%s%s", start, original.message, new,
		  original.message + start + strlen(old));
}

/* What comes before the advice may quote the client's own words. */
void api_reword(struct error *err)
{
	if (starts_with(err->message, TIMEOUT))
		replace(err, err->message, TIMEOUT, "`timeout_ms`");
	for (size_t i = 0; i < ARRAY_LEN(wordings); i++) {
		const char *at = strstr(strrchr(err->message, ';') ?: err->message, wordings[i][0]);

		if (at)
			replace(err, at, wordings[i][0], wordings[i][1]);
	}
}
