/* A body, as several kinds of message. Whatever is accepted can be packed, and written as JSON. */
#include "supervisor/gateway/api/api.h"

#include <assert.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void check(const ProtobufCMessage *message)
{
	size_t size;
	auto_free uint8_t *frame = frame_pack(message, &size);
	auto_free char *text = NULL;
	FILE *out = open_memstream(&text, &size);
	auto_json json_t *written = NULL;

	json_print_message(out, message);
	(void)fclose(out);
	written = json_loadb(text, size, JSON_DECODE_INT_AS_REAL, NULL);
	assert(frame && written);
}

/* As a query's value, for each field in turn. */
static void try_fields(const ProtobufCMessageDescriptor *type, const char *text)
{
	struct error err;

	for (size_t i = 0; i < type->n_fields; i++) {
		auto_message ProtobufCMessage *message = decode_message(type, NULL, &err);

		if (decode_field(message, &type->fields[i], text, &err) == 0)
			check(message);
	}
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	const ProtobufCMessageDescriptor *const types[] = { &call__descriptor,
							    &http_options__descriptor,
							    &audit_call__descriptor };
	auto_free char *text = strndup((const char *)data, size);
	struct error err;
	auto_json json_t *value = decode_parse((const char *)data, size, &err);

	for (size_t i = 0; i < ARRAY_LEN(types); i++) {
		auto_message ProtobufCMessage *message = decode_message(types[i], value, &err);

		if (message)
			check(message);
		try_fields(types[i], text);
	}
	return 0;
}
