#include "supervisor/daemon/survey.h"

#include "common/paths.h"
#include "supervisor/daemon/fiber.h"
#include "supervisor/daemon/log.h"
#include "supervisor/daemon/message.h"
#include "supervisor/sandbox/sandbox.h"

static struct survey *latest;
static struct lock asking;

void survey_drop(struct survey **owner)
{
	struct survey *survey = *owner;

	*owner = NULL;
	if (!survey || --survey->references > 0)
		return;
	frame_message_free(&survey->reply);
	close_owned(&survey->trails);
	close_owned(&survey->records);
	free(survey);
}

static bool is_current(struct stat *ret_file)
{
	*ret_file = (struct stat){ 0 };
	return stat(POLICY_PATH, ret_file) == 0 && latest &&
	       ret_file->st_ino == latest->file.st_ino &&
	       ret_file->st_ctim.tv_sec == latest->file.st_ctim.tv_sec &&
	       ret_file->st_ctim.tv_nsec == latest->file.st_ctim.tv_nsec;
}

static int ask(const struct stat *file, struct error *err)
{
	auto_sandbox struct sandbox launcher = SANDBOX_NONE;
	auto_fds struct frame_fds fds = { 0 };
	Request request = REQUEST__INIT;
	struct survey *survey;

	launcher.patience_ms = KEEPER_PATIENCE_MS;
	request.operation_case = REQUEST__OPERATION_SURVEY;
	if (sandbox_launch(&launcher, "", &request, NULL, &fds, err) < 0)
		return -1;
	survey = fds.count == 2 ? malloc(sizeof *survey) : NULL;
	if (!survey)
		return no_memory(err);
	*survey = (struct survey){ 1,
				   launcher.reply,
				   launcher.reply->policy,
				   take_fd(&fds.fd[0]),
				   take_fd(&fds.fd[1]),
				   *file };
	launcher.reply = NULL;
	log_event(
		latest ? LOG_NOTICE : LOG_INFO, "policy", NULL,
		"%s is in force; specs: %zu, environments: %zu, templates: %zu, listed tenants: %zu",
		latest ? "a new policy" : "the policy", survey->policy->n_specs,
		survey->policy->n_environments, survey->policy->n_templates,
		survey->policy->n_tenants);
	survey_drop(&latest);
	latest = survey;
	return 0;
}

struct survey *survey_take(struct error *err)
{
	struct stat file;
	int result = 0;

	if (!is_current(&file)) {
		fiber_lock(&asking);
		if (!is_current(&file))
			result = ask(&file, err);
		fiber_unlock(&asking);
	}
	if (result < 0)
		return NULL;
	latest->references++;
	return latest;
}
