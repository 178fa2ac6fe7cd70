#include "supervisor/bucket/upstream.h"

#include "common/clock.h"

#include <pthread.h>
#include <stdatomic.h>

#define MAX_REST_MS 5000 /* s3fs waits 4 s before it repeats a request. */

static pthread_mutex_t keys_lock = PTHREAD_MUTEX_INITIALIZER;
static ProtobufCBinaryData keys;
static unsigned keys_generation;

static pthread_mutex_t vetting = PTHREAD_MUTEX_INITIALIZER;
static _Atomic int64_t rests_until, failing_since;

int upstream_set_credential(ProtobufCBinaryData packed)
{
	uint8_t *copy = malloc(packed.len + 1);

	if (!copy)
		return -1;
	(void)pthread_mutex_lock(&keys_lock);
	free(keys.data);
	keys = (ProtobufCBinaryData){ packed.len, memcpy(copy, packed.data, packed.len) };
	keys_generation++;
	(void)pthread_mutex_unlock(&keys_lock);
	rests_until = 0;
	return 0;
}

static int take_keys(struct s3_client *client, unsigned *generation)
{
	struct error err;
	int result = 0;

	(void)pthread_mutex_lock(&keys_lock);
	if (*generation != keys_generation)
		result = s3_client_use(client, keys, &err);
	if (result == 0)
		*generation = keys_generation;
	(void)pthread_mutex_unlock(&keys_lock);
	return result;
}

static bool is_resting(void)
{
	return deadline_left_ms(rests_until) > 0;
}

/* One at a time, so that those behind a look-up that failed do not each wait for their own. */
static int vet(struct s3_client *client)
{
	struct error err;
	int64_t start;
	int result = -1;

	(void)pthread_mutex_lock(&vetting);
	start = deadline_in(0);
	if (!is_resting() && (result = s3_client_vet(client, &err)) < 0)
		upstream_give_up(deadline_in(0) - start);
	(void)pthread_mutex_unlock(&vetting);
	return result;
}

int upstream_prepare(struct s3_client *client, unsigned *generation)
{
	if (is_resting() || take_keys(client, generation) < 0)
		return -1;
	return s3_client_is_vetted(client) ? 0 : vet(client);
}

void upstream_give_up(int64_t wasted_ms)
{
	int64_t until = deadline_in(wasted_ms < MAX_REST_MS ? wasted_ms : MAX_REST_MS);

	if (until > rests_until)
		rests_until = until;
}

int64_t upstream_note(bool answered)
{
	int64_t now = deadline_in(0), since = 0;

	if (answered)
		failing_since = 0;
	else if (!atomic_compare_exchange_strong(&failing_since, &since, now))
		return now - since;
	return 0;
}
