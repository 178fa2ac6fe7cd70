/* The bound on bodies and replies in memory, and each tenant's share of it. */
#include "supervisor/gateway/server.h"

#include <pthread.h>

#define MAX_CHARGED (512 * MIB)
#define UNCHARGED (128 * KIB) /* For each exchange, so the bound on connections bounds it. */

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, passage) charged;

/* A tenant may have three quarters of what the others leave, so there is some for the next. */
static bool has_room(const char *tenant, size_t size)
{
	size_t own = size, left = MAX_CHARGED;
	const struct passage *other;

	LIST_FOREACH(other, &charged, charged_link)
		if (streq(other->tenant, tenant))
			own += other->charged;
		else
			left -= other->charged;
	return own <= left / 4 * 3;
}

int exchange_charge(struct exchange *exchange, size_t size, struct error *err)
{
	struct passage *passage = passage_of(exchange);
	bool granted;

	if (size <= UNCHARGED - passage->uncharged) {
		passage->uncharged += size;
		return 0;
	}
	if (exchange_authenticate(exchange, err) < 0)
		return -1;
	(void)pthread_mutex_lock(&lock);
	granted = size <= MAX_CHARGED && has_room(passage->tenant, size);
	if (granted && !passage->charged)
		LIST_INSERT_HEAD(&charged, passage, charged_link);
	passage->charged += granted ? size : 0;
	(void)pthread_mutex_unlock(&lock);
	return granted ? 0
		       : fail(err, ERR_LIMIT_REACHED,
			      "the gateway holds too many large requests and replies; try again");
}

void exchange_release(struct passage *passage)
{
	if (!passage->charged)
		return;
	(void)pthread_mutex_lock(&lock);
	LIST_REMOVE(passage, charged_link);
	(void)pthread_mutex_unlock(&lock);
}
