/* A sandbox's metrics, from its history of measurements. */
#include "proto/e2b_metrics.pb-c.h"
#include "supervisor/gateway/e2b/query.h"

#include <inttypes.h>
#include <sys/param.h>

#define NS_PER_S 1000000000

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

/* The JavaScript SDK rounds `start`, so its caller may have meant half a second earlier. */
static bool is_wanted(const E2bMetrics *query, int64_t ns)
{
	return (ns + NS_PER_S / 2) / NS_PER_S >= query->start &&
	       (!query->ended_case || ns / NS_PER_S <= query->end);
}

static void print_metrics(FILE *out, const Answer *answer, const E2bMetrics *query)
{
	const char *separator = "";

	(void)fputc('[', out);
	for (size_t i = 0; i < answer->n_usage; i++) {
		if (!is_wanted(query, answer->usage[i]->time_ns))
			continue;
		(void)fputs(separator, out);
		print_metric(out, answer->usage[i], i ? answer->usage[i - 1]->usage : NULL,
			     answer->sandbox->spec);
		separator = ", ";
	}
	(void)fputc(']', out);
}

static int serve_metrics(struct e2b_request *request, struct error *err)
{
	auto_message E2bMetrics *query = e2b_read_query(request, &e2b_metrics__descriptor, err);
	UsageCall wanted = USAGE_CALL__INIT;
	const Answer *answer;

	if (!query)
		return -1;
	if (query->ended_case && query->start > query->end)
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
	print_metrics(request->api.out, answer, query);
	return e2b_send(request, 200, err);
}

const struct e2b_route e2b_metrics_routes[] = {
	{ "GET", "/sandboxes/{id}/metrics", E2B_CONTROL, NULL, serve_metrics },
	{ 0 },
};
