/* Whatever reads as a size or a duration can be shown, and read again. */
#include "policy/units.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	auto_free char *text = strndup((const char *)data, size);
	uint64_t value = 0, back = 0;
	char shown[UNITS_TEXT];

	if (units_parse_duration(text, &value) &&
	    !(units_parse_duration(units_format_duration(value, shown), &back) && back == value))
		abort();
	if (units_parse_size(text, &value) &&
	    !(units_parse_size(units_format_size(value, shown), &back) &&
	      (back > value ? back - value : value - back) <= value / 20 + 1))
		abort();
	return 0;
}
