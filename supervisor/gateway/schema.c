#include "supervisor/gateway/schema.h"

#include "supervisor/gateway/decode.h"
#include "supervisor/json.h"

static json_t *of_enum(const ProtobufCEnumDescriptor *type)
{
	json_t *names = json_array();
	char text[ENUM_TEXT];

	for (size_t i = 0; i < type->n_values; i++)
		(void)json_array_append_new(
			names, json_string(json_format_enum(type, type->values[i].value, text)));
	return json_pack("{ss so}", "type", "string", "enum", names);
}

static json_t *of_value(const ProtobufCFieldDescriptor *field, enum schema_use use,
			json_t *components)
{
	if (json_is_time(field))
		return json_pack("{so ss}", "type",
				 use == SCHEMA_READ ? json_string("string")
						    : json_pack("[ss]", "string", "null"),
				 "format", "date-time");
	switch (field->type) {
	case PROTOBUF_C_TYPE_BOOL:
		return json_pack("{ss}", "type", "boolean");
	case PROTOBUF_C_TYPE_ENUM:
		return of_enum(field->descriptor);
	case PROTOBUF_C_TYPE_STRING:
		return json_pack("{ss}", "type", "string");
	case PROTOBUF_C_TYPE_BYTES:
		return json_pack("{ss ss}", "type", "string", "contentEncoding", "base64");
	case PROTOBUF_C_TYPE_MESSAGE:
		return schema_of(field->descriptor, use, components);
	default:
		if (field->type == PROTOBUF_C_TYPE_UINT64 && streq(field->name, "id"))
			return json_pack("{ss ss}", "type", "string", "pattern", "^[0-9]+$");
		return json_pack("{ss si}", "type", "integer", "minimum", 0);
	}
}

json_t *schema_of_field(const ProtobufCFieldDescriptor *field, enum schema_use use,
			json_t *components)
{
	json_t *value;

	if (json_is_map(field))
		return json_pack("{ss s{ss}}", "type", "object", "additionalProperties", "type",
				 "string");
	value = of_value(field, use, components);
	if (field->label == PROTOBUF_C_LABEL_REPEATED)
		return json_pack("{ss so}", "type", "array", "items", value);
	if (field->type == PROTOBUF_C_TYPE_MESSAGE && use == SCHEMA_WRITTEN)
		return json_pack("{s[o{ss}]}", "anyOf", value, "type", "null");
	return value;
}

static json_t *of_object(const ProtobufCMessageDescriptor *type, enum schema_use use,
			 json_t *components)
{
	json_t *properties = json_object();
	auto_json json_t *required = json_array();

	for (size_t i = 0; i < type->n_fields; i++) {
		const ProtobufCFieldDescriptor *field = &type->fields[i];
		const size_t length = json_name_length(field);

		(void)json_object_setn_new(properties, field->name, length,
					   schema_of_field(field, use, components));
		if (!(field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF))
			(void)json_array_append_new(required, json_stringn(field->name, length));
	}
	if (use == SCHEMA_READ)
		return json_pack("{ss so sb}", "type", "object", "properties", properties,
				 "additionalProperties", false);
	return json_pack("{ss so sO}", "type", "object", "properties", properties, "required",
			 required);
}

json_t *schema_of(const ProtobufCMessageDescriptor *type, enum schema_use use, json_t *components)
{
	char name[128];

	if (!components)
		return of_object(type, use, NULL);
	(void)snprintf(name, sizeof name, "%s%s", type->name, use == SCHEMA_READ ? "Input" : "");
	if (!json_object_get(components, name))
		(void)json_object_set_new(components, name, of_object(type, use, components));
	return json_pack("{ss+}", "$ref", "#/components/schemas/", name);
}
