/* Anybody may ask, so the work is done once a second at most, and only the log says why not. */
#include "supervisor/daemon/calls.h"
#include "supervisor/daemon/log.h"
#include "supervisor/daemon/store.h"

#define FRESH_MS 1000

static int examine(struct error *err)
{
	auto_survey struct survey *survey = survey_take(err);

	return survey ? store_check(err) : -1;
}

int call_health(struct call *call, struct error *err)
{
	static int64_t fresh_until;
	static bool unfit;

	(void)call;
	if (deadline_left_ms(fresh_until) == 0) {
		const bool failed = examine(err) < 0;

		if (failed && !unfit)
			log_event(LOG_ERR, "unhealthy", NULL, "unfit to serve: %s", err->message);
		if (!failed && unfit)
			log_event(LOG_NOTICE, "healthy", NULL, "fit to serve again");
		unfit = failed;
		fresh_until = deadline_in(FRESH_MS);
	}
	return unfit ? fail(err, ERR_UNAVAILABLE, "cubbyd is unfit to serve; its log says why") : 0;
}
