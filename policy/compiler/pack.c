#include "policy/compiler/pack.h"

#include "policy/compiler/blanks.h"
#include "policy/compiler/filters.h"
#include "policy/compiler/host.h"
#include "policy/compiler/nftables.h"
#include "proto/frame.h"

#include <endian.h>
#include <seccomp.h>
#include <sys/stat.h>

static int make_data(Policy *policy, const struct source *source, char **ret_data, size_t *ret_size,
		     struct error *err)
{
	FILE *data = open_memstream(ret_data, ret_size);
	int result;

	if (!data)
		arena_exhausted();
	result = blanks_make(source->arena, policy, data, err);
	if (fwrite(source->text, 1, source->size, data) != source->size || fclose(data) != 0)
		arena_exhausted();
	return result;
}

/* Replaces the networks with copies, since the caller may own the originals as a message. */
static int make_batches(struct arena *arena, Policy *policy, struct error *err)
{
	Network **copies = arena_alloc(arena, policy->n_networks * sizeof *copies);

	for (size_t i = 0; i < policy->n_networks; i++) {
		const Network *network = policy->networks[i];
		auto_message Rules *rules =
			rules__unpack(NULL, network->rules.len, network->rules.data);

		if (!rules)
			return fail(err, ERR_UNAVAILABLE, "the compiled policy is damaged");
		copies[i] = memcpy(arena_alloc(arena, sizeof *network), network, sizeof *network);
		copies[i]->nftables = nftables_compile(arena, rules);
	}
	policy->networks = copies;
	return 0;
}

int pack_policy(const Policy *policy, const struct source *source, ProtobufCBinaryData *ret,
		struct error *err)
{
	struct policy_header header = { .format = htole32(POLICY_FORMAT) };
	size_t message_size, data_size = 0;
	auto_free char *data = NULL;
	Policy whole = *policy;
	Filters filters;

	whole.filters = &filters;
	whole.daemon_uid = host_daemon_uid();
	if (filters_compile(source->arena, SCMP_ARCH_NATIVE, &filters, err) < 0 ||
	    make_batches(source->arena, &whole, err) < 0 ||
	    make_data(&whole, source, &data, &data_size, err) < 0)
		return -1;
	message_size = policy__get_packed_size(&whole);
	if (message_size > POLICY_MAX_MESSAGE)
		return fail(err, ERR_INVALID_ARGUMENT,
			    "the policy compiles to more than %d MiB; remove some of it",
			    (int)(POLICY_MAX_MESSAGE / MIB));
	memcpy(header.magic, POLICY_MAGIC, sizeof header.magic);
	header.message_size = htole32((uint32_t)message_size);
	header.data_size = htole64(data_size);

	ret->len = sizeof header + message_size + data_size;
	ret->data = memcpy(arena_alloc(source->arena, ret->len), &header, sizeof header);
	(void)policy__pack(&whole, ret->data + sizeof header);
	memcpy(ret->data + sizeof header + message_size, data, data_size);
	return 0;
}

int pack_read_source(const struct policy_file *file, struct source *source, struct error *err)
{
	uint64_t start = (uint64_t)file->data_offset, size;
	struct stat status;
	char *text;

	for (size_t i = 0; i < file->policy->n_blanks; i++)
		for (size_t j = 0; j < file->policy->blanks[i]->n_extents; j++)
			start += file->policy->blanks[i]->extents[j]->length;
	if (fstat(file->fd, &status) < 0 ||
	    (size = (uint64_t)status.st_size - start) > SOURCE_MAX_SIZE)
		return fail(err, ERR_UNAVAILABLE, "the compiled policy is damaged");
	text = arena_alloc(source->arena, size);
	if (pread(file->fd, text, size, (off_t)start) != (ssize_t)size)
		return fail(err, ERR_UNAVAILABLE, "the compiled policy is damaged");
	source->text = text;
	source->size = size;
	return 0;
}
