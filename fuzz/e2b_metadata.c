/* A list's filter on metadata: any text is refused or read, and any label is found by its own. */
#include "supervisor/gateway/api/api.h"
#include "supervisor/gateway/e2b/metadata.h"

#include <assert.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void check_any_text(const char *given)
{
	auto_free char *text = strdup(given);
	struct metadata_filter filter;
	struct error err;
	size_t used = 0;

	if (metadata_parse(text, &filter, &err) < 0)
		return;
	for (size_t i = 0; i < 2 * filter.count; i++)
		used += strlen(filter.words + used) + 1;
	assert(used <= strlen(given) + 1);
	assert(metadata_matches(&filter, &(Sandbox)SANDBOX__INIT) == (filter.count == 0));
}

static void check_label(char *word)
{
	const size_t room = 9 * strlen(word) + sizeof "%00";
	auto_free char *once = malloc(room), *twice = malloc(room), *text = malloc(2 * room);
	Sandbox__LabelsEntry label = { .key = word, .value = word }, *labels = &label;
	struct metadata_filter filter;
	struct error err;

	(void)api_encode(api_encode(word, "", once, room), "", twice, room);
	(void)sprintf(text, "%s=%s", twice, twice);
	assert(metadata_parse(text, &filter, &err) == 0 && filter.count == 1);
	assert(metadata_matches(&filter, &(Sandbox){ .n_labels = 1, .labels = &labels }));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	auto_free char *text = strndup((const char *)data, size);

	check_any_text(text);
	check_label(text);
	return 0;
}
