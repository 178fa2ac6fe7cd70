/* Whatever bytes an answer's strings hold, a client gets UTF-8, and text is left as it is. */
#include "proto/api.pb-c.h"
#include "supervisor/daemon/message.h"

#include <assert.h>
#include <locale.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void check(const char *text)
{
	assert(mbstowcs(NULL, text, 0) != (size_t)-1);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	auto_message Answer *answer = answer__unpack(NULL, size, data);
	size_t before;
	bool was_text;

	if (!answer)
		return 0;
	before = answer__get_packed_size(answer);
	was_text = message_is_text(&answer->base);
	if (!setlocale(LC_CTYPE, "C.UTF-8") || message_mend(&answer->base) < 0)
		abort();
	assert(message_is_text(&answer->base));
	assert(was_text == (answer__get_packed_size(answer) == before));
	check(answer->notice);
	for (size_t i = 0; i < answer->n_entries; i++)
		check(answer->entries[i]->path);
	for (size_t i = 0; answer->command && i < answer->command->n_argv; i++)
		check(answer->command->argv[i]);
	return 0;
}
