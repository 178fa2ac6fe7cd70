/* A Range, which must fit in any file; and a cursor, after which a page must start. */
#include "supervisor/gateway/api/api.h"
#include "supervisor/gateway/api/page.h"
#include "supervisor/gateway/api/range.h"

#include <assert.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static const uint64_t sizes[] = { 0, 1, 1000, INT64_MAX };
	auto_free char *text = strndup((const char *)data, size);
	auto_page struct page page = { 0 };
	FileEntry entry = FILE_ENTRY__INIT;
	struct error err;

	for (size_t i = 0; i < ARRAY_LEN(sizes); i++) {
		struct range range = range_parse(text);

		if (range_fit(&range, sizes[i]))
			assert(range.offset <= sizes[i] &&
			       range.length <= sizes[i] - range.offset &&
			       (range.asked ? range.length > 0 : range.length == sizes[i]));
	}
	entry.path = "a/b";
	if (page_start(&page, 1, text, &err) == 0 && page_add(&page, &entry.base, &err) == 0)
		assert(page.count == (strcmp("a\1b", page.after) > 0));
	return 0;
}
