#include "supervisor/gateway/api/range.h"

#include <sys/param.h>

#define UNIT "bytes="
#define FARTHEST ((uint64_t)INT64_MAX) /* No file has a byte here. */

static bool read_number(const char **text, uint64_t *ret)
{
	const size_t digits = strspn(*text, "0123456789");

	if (digits > 0)
		*ret = MIN(strtoull(*text, NULL, 10), FARTHEST);
	*text += digits;
	return digits > 0;
}

struct range range_parse(const char *header)
{
	const struct range whole = { .length = FARTHEST };
	uint64_t first = 0, last = FARTHEST;
	bool has_first, has_last;

	if (!header || strncasecmp(header, UNIT, strlen(UNIT)) != 0)
		return whole;
	header += strlen(UNIT);
	has_first = read_number(&header, &first);
	if (*header++ != '-')
		return whole;
	has_last = read_number(&header, &last);
	if (*header || (!has_first && !has_last) || last < first)
		return whole;
	return (struct range){ true, !has_first, first, has_first ? last - first + 1 : last };
}

bool range_fit(struct range *range, uint64_t size)
{
	if (range->suffix && size == 0 && range->length > 0)
		range->asked = false; /* It can be met, but no Content-Range can say so. */
	if (range->suffix)
		range->offset = size - MIN(size, range->length);
	range->suffix = false;
	range->length = MIN(range->length, size - MIN(size, range->offset));
	return range->length > 0 || !range->asked;
}
