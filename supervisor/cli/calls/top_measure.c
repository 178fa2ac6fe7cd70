#include "supervisor/cli/calls/top.h"

#define PATIENCE_MS 30000

void top_sample_done(struct top_sample *sample)
{
	while (sample->n_answers > 0)
		frame_message_free(&sample->answers[--sample->n_answers]);
	free(sample->answers);
	free(sample->rows);
	*sample = (struct top_sample){ 0 };
}

static int collect(struct top_sample *sample, const Call *call, top_waiter *wait, struct error *err)
{
	auto_dialogue struct dialogue remote = DIALOGUE_INIT(NULL);

	remote.deadline = deadline_in(PATIENCE_MS);
	if (dialogue_start(&remote, call, NULL, err) < 0)
		return -1;
	for (bool more = true; more;) {
		Answer **longer;

		if (!wait(remote.socket, remote.deadline))
			return fail(err, ERR_UNAVAILABLE, "interrupted");
		if (dialogue_next(&remote, err) < 0)
			return -1;
		longer = reallocarray(sample->answers, sample->n_answers + 1, sizeof(Answer *));
		if (!longer)
			return fail(err, ERR_UNAVAILABLE, "out of memory");
		more = remote.answer->more;
		sample->answers = longer;
		sample->answers[sample->n_answers++] = remote.answer;
		remote.answer = NULL;
	}
	return 0;
}

static int compare_ids(const void *left, const void *right)
{
	const struct top_row *a = left, *b = right;

	return strcmp(a->sandbox->id, b->sandbox->id);
}

static struct top_row *find(const struct top_sample *sample, char *id)
{
	const struct top_row key = { &(Sandbox){ .id = id } };

	return bsearch(&key, sample->rows, sample->count, sizeof key, compare_ids);
}

static int make_rows(struct top_sample *sample, struct error *err)
{
	size_t count = 0;

	for (size_t i = 0; i < sample->n_answers; i++)
		count += sample->answers[i]->n_sandboxes;
	sample->rows = calloc(count + 1, sizeof *sample->rows);
	if (!sample->rows)
		return fail(err, ERR_UNAVAILABLE, "out of memory");
	for (size_t i = 0; i < sample->n_answers; i++) {
		for (size_t j = 0; j < sample->answers[i]->n_sandboxes; j++) {
			const Sandbox *sandbox = sample->answers[i]->sandboxes[j];

			if (!sandbox->spec)
				return dialogue_malformed(err);
			sample->rows[sample->count++].sandbox = sandbox;
		}
	}
	qsort(sample->rows, sample->count, sizeof *sample->rows, compare_ids);
	return 0;
}

static void add_usage(struct top_sample *sample, const UsageLine *line)
{
	struct top_row *row = line->usage ? find(sample, line->sandbox) : NULL;

	if (row) {
		row->usage = *line->usage;
		row->measured = true;
	}
}

static double per_second(uint64_t now, uint64_t before, uint64_t us)
{
	return now > before ? (double)(now - before) * 1e6 / (double)us : 0;
}

/* By the keeper's own clock, so that no delay on the way distorts them. */
static void add_rates(struct top_row *row, const struct top_row *old)
{
	const Usage *now = &row->usage, *then = &old->usage;

	row->rated = old->rated || row->sandbox->state == SANDBOX__STATE__PAUSED;
	if (now->run_us > then->run_us) {
		const uint64_t us = now->run_us - then->run_us;

		row->rated = true;
		row->cpu_percent = per_second(now->cpu_us, then->cpu_us, us) / 1e4;
		row->sent_per_second = per_second(now->sent, then->sent, us);
		row->received_per_second = per_second(now->received, then->received, us);
	} else if (row->sandbox->state == SANDBOX__STATE__RUNNING) { /* Not measured anew. */
		row->cpu_percent = old->cpu_percent;
		row->sent_per_second = old->sent_per_second;
		row->received_per_second = old->received_per_second;
	}
}

int top_measure(struct top_sample *sample, const struct arguments *arguments, top_waiter *wait,
		struct error *err)
{
	__attribute__((cleanup(top_sample_done))) struct top_sample next = { 0 };
	Sandbox__State states[] = { SANDBOX__STATE__RUNNING, SANDBOX__STATE__PAUSED };
	Call list = remote_call(arguments, CALL__OPERATION_LIST);
	Call usage = remote_call(arguments, CALL__OPERATION_USAGE);
	ListCall which = LIST_CALL__INIT;
	UsageCall live = USAGE_CALL__INIT;

	which.states = states;
	which.n_states = ARRAY_LEN(states);
	list.list = &which;
	live.live = true;
	usage.usage = &live;
	if (collect(&next, &list, wait, err) < 0 || collect(&next, &usage, wait, err) < 0 ||
	    make_rows(&next, err) < 0)
		return -1;
	for (size_t i = 0; i < next.n_answers; i++)
		for (size_t j = 0; j < next.answers[i]->n_usage; j++)
			add_usage(&next, next.answers[i]->usage[j]);
	for (size_t i = 0; i < sample->count; i++) {
		struct top_row *row = find(&next, sample->rows[i].sandbox->id);

		if (row && row->measured && sample->rows[i].measured)
			add_rates(row, &sample->rows[i]);
	}
	top_sample_done(sample);
	*sample = next;
	next = (struct top_sample){ 0 };
	return 0;
}
