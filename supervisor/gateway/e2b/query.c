#include "supervisor/gateway/e2b/query.h"

struct reading {
	ProtobufCMessage *query;
	struct error *err;
};

static int read_parameter(void *context, const char *name, const char *value)
{
	const struct reading *reading = context;
	const ProtobufCFieldDescriptor *field = decode_find(reading->query->descriptor, name);

	if (!field)
		return fail(reading->err, ERR_INVALID_ARGUMENT,
			    "Cubby does not support the parameter `%.64s` here", name);
	return decode_field(reading->query, field, value, reading->err);
}

void *e2b_read_query(const struct e2b_request *request, const ProtobufCMessageDescriptor *type,
		     struct error *err)
{
	struct reading reading = { decode_message(type, NULL, err), err };

	if (reading.query &&
	    exchange_each_parameter(request->api.exchange, read_parameter, &reading) < 0)
		frame_message_free(&reading.query);
	return reading.query;
}
