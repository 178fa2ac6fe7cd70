/* A sandbox's metrics, from its history of measurements. */
#include "supervisor/gateway/e2b/e2b.h"

#include <inttypes.h>
#include <sys/param.h>

#define NS_PER_S 1000000000

/* In seconds since 1970. If it is not given, *value stays. */
static int read_time(const struct e2b_request *request, const char *name, int64_t *value,
		     struct error *err)
{
	const char *text = exchange_parameter(request->api.exchange, name);

	if (text && (!*text || text[strspn(text, "0123456789")]))
		return fail(err, ERR_INVALID_ARGUMENT, "`%s` must be whole seconds since 1970",
			    name);
	if (text)
		*value = strtoll(text, NULL, 10);
	return 0;
}

/* Of what the spec allows, since `before`; or if a new keeper has begun to count, since then. */
static double cpu_percent(const Usage *usage, const Usage *before, const Spec *spec)
{
	const bool follows = before && before->since_ns == usage->since_ns &&
			     before->cpu_us <= usage->cpu_us && before->run_us <= usage->run_us;
	const uint64_t cpu_us = usage->cpu_us - (follows ? before->cpu_us : 0);
	const uint64_t run_us = usage->run_us - (follows ? before->run_us : 0);
	const double allowed_us = (double)run_us * spec->cpu_millis / 1000;

	return allowed_us > 0 ? MIN(100, 100 * (double)cpu_us / allowed_us) : 0;
}

static void print_metric(FILE *out, const UsageLine *line, const Usage *before, const Spec *spec)
{
	const Usage *usage = line->usage;
	char time[TIME_TEXT];

	(void)fprintf(out,
		      "{\"timestamp\": \"%s\", \"timestampUnix\": %" PRId64
		      ", \"cpuCount\": %u, \"cpuUsedPct\": %.2f, \"memUsed\": %" PRIu64
		      ", \"memTotal\": %" PRIu64 ", \"memCache\": %" PRIu64
		      ", \"diskUsed\": %" PRIu64 ", \"diskTotal\": %" PRIu64 "}",
		      json_format_time(line->time_ns, true, time), line->time_ns / NS_PER_S,
		      howmany(spec->cpu_millis, 1000), cpu_percent(usage, before, spec),
		      usage->memory - MIN(usage->cache, usage->memory), spec->memory, usage->cache,
		      usage->disk, spec->disk);
}

static int serve_metrics(struct e2b_request *request, struct error *err)
{
	UsageCall wanted = USAGE_CALL__INIT;
	int64_t start = 0, end = INT64_MAX;
	FILE *out = request->api.out;
	const char *separator = "";
	const Answer *answer;

	if (read_time(request, "start", &start, err) < 0 ||
	    read_time(request, "end", &end, err) < 0)
		return -1;
	if (start > end)
		return fail(err, ERR_INVALID_ARGUMENT, "`start` must not be after `end`");
	wanted.history = true;
	E2B_CALL(request, USAGE, usage, &wanted);
	request->api.call.describe = true;
	if (api_ask(&request->api, err) < 0)
		return -1;
	answer = request->api.dialogue.answer;
	if (!answer->sandbox)
		return dialogue_malformed(err);
	if (e2b_is_gone(answer->sandbox))
		return fail(err, ERR_NOT_FOUND, "the sandbox has ended");
	(void)fputc('[', out);
	for (size_t i = 0; i < answer->n_usage; i++) {
		const UsageLine *line = answer->usage[i];

		if (line->time_ns / NS_PER_S < start || line->time_ns / NS_PER_S > end)
			continue;
		(void)fputs(separator, out);
		print_metric(out, line, i ? answer->usage[i - 1]->usage : NULL,
			     answer->sandbox->spec);
		separator = ", ";
	}
	(void)fputc(']', out);
	return e2b_send(request, 200, err);
}

const struct e2b_route e2b_metrics_routes[] = {
	{ "GET", "/sandboxes/{id}/metrics", E2B_CONTROL, NULL, serve_metrics },
	{ 0 },
};
