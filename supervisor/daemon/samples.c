#include "supervisor/daemon/samples.h"

#include "supervisor/daemon/audit.h"
#include "supervisor/daemon/usage.h"

#include <sys/param.h>

#define MAX_SAMPLES 512
#define GAP_MS 200

struct samples {
	int64_t next_at;
	size_t added;
	struct sample {
		int64_t time_ns;
		Usage usage;
	} ring[MAX_SAMPLES];
};

static bool is_due(const struct samples *samples)
{
	return samples && deadline_left_ms(samples->next_at) == 0;
}

void samples_add(struct instance *instance, const Usage *usage)
{
	struct samples *samples = instance->samples;
	struct sample *sample;

	if (!is_due(samples))
		return;
	sample = &samples->ring[samples->added++ % MAX_SAMPLES];
	*sample = (struct sample){ clock_ns(CLOCK_REALTIME), *usage };
	sample->usage.base = (ProtobufCMessage)PROTOBUF_C_MESSAGE_INIT(&usage__descriptor);
	sample->usage.disk = usage->disk ?: usage_last_disk(instance);
	samples->next_at = deadline_in(GAP_MS);
}

/* With no keeper it has no process, and its disk is as the last one left it. */
static int measure(struct call *call, struct error *err)
{
	auto_locked struct instance *instance = instance_lock(call->instance, call, err);

	if (!instance)
		return -1;
	if (!instance->samples && !(instance->samples = calloc(1, sizeof *instance->samples)))
		return no_memory(err);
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
	draft.usage = list;
	draft.n_usage = MIN(instance->samples->added, MAX_SAMPLES);
	for (size_t i = 0, first = instance->samples->added - draft.n_usage; i < draft.n_usage;
	     i++) {
		struct sample *sample = &instance->samples->ring[(first + i) % MAX_SAMPLES];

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
