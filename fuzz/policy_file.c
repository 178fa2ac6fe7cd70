/* The compiled file, as the launcher and `refresh` read it. */
#include "common/fs.h"
#include "policy/compiler/pack.h"
#include "proto/frame.h"

#include <assert.h>
#include <sys/mman.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	auto_close int fd = memfd_create("policy", MFD_CLOEXEC);
	auto_arena struct arena arena = { 0 };
	struct source source = { &arena };
	struct policy_file file;
	struct error err;

	if (fs_write_all(fd, data, size) < 0 || lseek(fd, 0, SEEK_SET) < 0)
		abort();
	if (policy_file_read(fd, &file, &err) < 0)
		return 0;
	assert(file.policy->filters && (size_t)file.data_offset <= size);
	for (size_t i = 0; i < file.policy->n_specs; i++)
		assert(policy_find(file.policy, specs, file.policy->specs[i]->name));
	if (pack_read_source(&file, &source, &err) == 0)
		assert(source.size <= size &&
		       memcmp(source.text, data + size - source.size, source.size) == 0);
	frame_message_free(&file.policy);
	return 0;
}
