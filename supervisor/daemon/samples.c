#include "supervisor/daemon/samples.h"

#include "supervisor/daemon/audit.h"
#include "supervisor/daemon/usage.h"

#define MAX_SAMPLES 512
#define MAX_UNASKED 48 /* Four hours of the tender's measurements, in 5 KiB. */
#define GAP_MS 200

struct samples {
	int64_t next_at;
	size_t count;
	bool asked;
	struct sample {
		int64_t time_ns;
		Usage usage;
	} list[]; /* Oldest first. */
};

static bool is_due(const struct samples *samples)
{
	return !samples || deadline_left_ms(samples->next_at) == 0;
}

/* Returns the place for one more, or NULL. */
static struct sample *make_room(struct samples **owner)
{
	struct samples *samples = *owner;
	const size_t count = samples ? samples->count : 0;

	if (samples && count == (samples->asked ? MAX_SAMPLES : MAX_UNASKED)) {
		memmove(samples->list, samples->list + 1, (count - 1) * sizeof *samples->list);
		return &samples->list[count - 1];
	}
	if (!(samples = realloc(samples, sizeof *samples + (count + 1) * sizeof *samples->list)))
		return NULL;
	samples->asked = count > 0 && samples->asked;
	samples->count = count + 1;
	*owner = samples;
	return &samples->list[count];
}

void samples_add(struct instance *instance, const Usage *usage)
{
	struct sample *sample = is_due(instance->samples) ? make_room(&instance->samples) : NULL;

	if (!sample)
		return;
	*sample = (struct sample){ clock_ns(CLOCK_REALTIME), *usage };
	sample->usage.base = (ProtobufCMessage)PROTOBUF_C_MESSAGE_INIT(&usage__descriptor);
	sample->usage.disk = usage->disk ?: usage_last_disk(instance);
	instance->samples->next_at = deadline_in(GAP_MS);
}

/* With no keeper it has no process, and its disk is as the last one left it. */
static int measure(struct call *call, struct error *err)
{
	auto_locked struct instance *instance = instance_lock(call->instance, call, err);

	if (!instance)
		return -1;
	if (!is_due(instance->samples))
		return 0;
	if (instance->sandbox.keeper >= 0)
		return usage_update(instance, err);
	trails_take_in(instance->view->tenant);
	samples_add(instance, &(Usage)USAGE__INIT);
	return 0;
}

int samples_answer(struct call *call, struct error *err)
{
	auto_free UsageLine *lines = calloc(MAX_SAMPLES, sizeof *lines);
	auto_free UsageLine **list = calloc(MAX_SAMPLES, sizeof *list);
	struct instance *instance = call->instance;
	Answer draft = ANSWER__INIT;
	const Answer *kept;

	if (!lines || !list)
		return no_memory(err);
	if (measure(call, err) < 0)
		return -1;
	if (!instance->samples)
		return no_memory(err);
	instance->samples->asked = true;
	draft.usage = list;
	draft.n_usage = instance->samples->count;
	for (size_t i = 0; i < draft.n_usage; i++) {
		struct sample *sample = &instance->samples->list[i];

		usage_line__init(list[i] = &lines[i]);
		lines[i].tenant = instance->view->tenant;
		lines[i].sandbox = instance->view->id;
		lines[i].usage = &sample->usage;
		lines[i].time_ns = sample->time_ns;
	}
	if (!(kept = call_own(call, message_copy(&draft.base))))
		return no_memory(err);
	call->answer.usage = kept->usage;
	call->answer.n_usage = kept->n_usage;
	return 0;
}
