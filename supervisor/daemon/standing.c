#include "supervisor/daemon/standing.h"

#include <grp.h>
#include <pwd.h>

#define FRESH_MS 1000 /* A change of policy counts at once; one of a user's groups, after this. */

static SLIST_HEAD(, standing) standings;

struct standing *standing_of(uid_t uid, const char *tenant)
{
	struct standing *standing;

	SLIST_FOREACH(standing, &standings, link)
		if (standing->uid == uid && streq(standing->tenant, tenant))
			return standing;
	standing = calloc(1, sizeof *standing);
	if (standing) {
		standing->uid = uid;
		(void)strncat(standing->tenant, tenant, NAME_MAX_LENGTH);
		SLIST_INSERT_HEAD(&standings, standing, link);
	}
	return standing;
}

/* The groups that a login would give the user now, or none. The user database may be far away. */
static void look_up(void *context)
{
	struct caller *user = context;
	struct passwd entry, *found = NULL;
	char text[16 * KIB];
	int count = NGROUPS_MAX;

	(void)getpwuid_r(user->uid, &entry, text, sizeof text, &found);
	user->groups = found ? reallocarray(NULL, (size_t)count, sizeof(gid_t)) : NULL;
	if (user->groups && getgrouplist(entry.pw_name, entry.pw_gid, user->groups, &count) >= 0) {
		user->gid = entry.pw_gid;
		user->n_groups = count;
	}
}

static void judge(struct standing *standing, struct survey *survey)
{
	struct caller user = { standing->uid, (gid_t)-1 };
	struct error ignored;

	if (user.uid != 0)
		fiber_offload(look_up, &user);
	/* Only the daemon's own group can reach its socket. */
	standing->lapsed = (user.uid != 0 && !grants_in_group(&user, getgid())) ||
			   grants_choose(survey->policy, &user, standing->tenant, &standing->grants,
					 &ignored) < 0;
	free(user.groups);
	survey->references++;
	survey_drop(&standing->survey);
	standing->survey = survey;
	standing->fresh_until = deadline_in(FRESH_MS);
}

bool standing_holds(struct standing *standing, struct survey *survey)
{
	fiber_lock(&standing->lock);
	if (standing->survey != survey || deadline_left_ms(standing->fresh_until) == 0)
		judge(standing, survey);
	fiber_unlock(&standing->lock);
	return !standing->lapsed;
}

static void refresh(struct standing *standing)
{
	struct error ignored;
	auto_survey struct survey *survey = survey_take(&ignored);

	if (survey)
		(void)standing_holds(standing, survey);
}

/* One that is out of use must not keep an old policy in memory. */
static void keep_fresh(void *unused)
{
	struct standing *standing;

	for ((void)unused;; fiber_sleep(FRESH_MS)) {
		SLIST_FOREACH(standing, &standings, link) {
			if (standing->calls > 0)
				refresh(standing);
			else if (deadline_left_ms(standing->fresh_until) == 0)
				survey_drop(&standing->survey);
		}
	}
}

int standing_start(void)
{
	return fiber_start(keep_fresh, NULL);
}
