#include "supervisor/cli/workspace.h"

#include "supervisor/cli/progress.h"
#include "supervisor/sandbox/url.h"

struct transfer workspace_transfer(const struct arguments *arguments, int worker, int cancel)
{
	return (struct transfer){
		.worker = worker,
		.cancel = cancel,
		.excludes = arguments->options[OPTION_EXCLUDE].list,
		.n_excludes = arguments->options[OPTION_EXCLUDE].count,
		.progress = progress_update,
		.notice = progress_notice,
	};
}

/* A path may also be given as a command would see it. */
static char *relative_to(const char *workdir, char *path)
{
	if (!path || !rule_path_within(path, workdir))
		return path;
	path += strlen(workdir);
	path += strspn(path, "/");
	return *path ? path : NULL;
}

static int import(const struct sandbox *sandbox, struct source *source, struct transfer *transfer,
		  struct error *err)
{
	if (source_url(source)) {
		transfer->download->channel = sandbox_open_fetch(sandbox, err);
		if (transfer->download->channel < 0)
			return -1;
	}
	return source_import(source, transfer, err);
}

/* Imports if there is a source, and otherwise exports. */
static int copy(const struct sandbox *sandbox, struct source *source,
		struct destination *destination, const struct arguments *arguments, int cancel,
		struct error *err)
{
	char *subpath =
		relative_to(sandbox->info->workdir, arguments_value(arguments, OPTION_PATH, NULL));
	auto_close int worker = sandbox_open_files(sandbox, source != NULL, err);
	struct transfer transfer = workspace_transfer(arguments, worker, cancel);
	auto_download struct download download = DOWNLOAD_NONE;
	AuditRecord entry = AUDIT_RECORD__INIT;
	struct error unrecorded;
	char url[URL_TEXT];
	int result = -1;

	transfer.download = &download;
	transfer.record = &entry;
	progress_begin(source ? "Importing" : "Exporting");
	if (worker >= 0 && source)
		result = import(sandbox, source, &transfer, err);
	else if (worker >= 0)
		result = destination_export(destination, subpath, sandbox->info->created_ns,
					    &transfer, err);
	progress_clear();
	entry.operation = source ? "import" : "export";
	entry.outcome = result < 0 ? (char *)error_name(err->code) : "ok";
	entry.path = subpath ? subpath : ".";
	entry.size = transfer.size;
	entry.url = source && source_url(source) ? url_show(source_url(source), url) : "";
	entry.sha256 = download.sha256;
	(void)sandbox_note(sandbox, &entry,
			   &unrecorded); /* A lost keeper shows at the next call. */
	return result;
}

int workspace_import(const struct sandbox *sandbox, struct source *source,
		     const struct arguments *arguments, int cancel, struct error *err)
{
	return copy(sandbox, source, NULL, arguments, cancel, err);
}

int workspace_export(const struct sandbox *sandbox, struct destination *destination,
		     const struct arguments *arguments, int cancel, struct error *err)
{
	return copy(sandbox, NULL, destination, arguments, cancel, err);
}
