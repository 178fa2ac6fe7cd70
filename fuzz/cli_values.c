/* No number that the command line accepts is out of its range, and a time can be read back. */
#include "supervisor/cli/values.h"
#include "supervisor/json.h"

#include <signal.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void check_range(const struct value_kind *kind, const char *text, uint64_t max)
{
	uint64_t value;

	if (kind->parse(text, &value) && (value < 1 || value > max))
		abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	auto_free char *text = strndup((const char *)data, size);
	uint64_t ns, back;
	char shown[TIME_TEXT];

	check_range(&value_count, text, UINT32_MAX);
	check_range(&value_port, text, UINT16_MAX);
	check_range(&value_signal, text, NSIG - 1);
	check_range(&value_time, text, INT64_MAX);
	if (value_time.parse(text, &ns) &&
	    !(value_time.parse(json_format_time((int64_t)ns, true, shown), &back) &&
	      back / 1000000 == ns / 1000000))
		abort();
	return 0;
}
