/* A request's fields, from its path, its body and its query; and the call that they make. */
#include "supervisor/gateway/api/api.h"
#include "supervisor/gateway/api/form.h"

#include <microhttpd.h>

#define MAX_FORM_JSON MIB
#define CALLER "tenant agent"
#define PAGE "limit cursor"

/* curl calls any body a URL-encoded form unless it is told otherwise, so all others are JSON. */
static const char *const archive_types[] = {
	BYTES_TYPE,	      "application/x-tar",  "application/gzip",
	"application/x-gzip", "application/x-gtar", "application/zip",
	"application/zstd",   "application/x-xz",   "application/x-bzip2",
};

static const ProtobufCFieldDescriptor *operation_field(const struct api_route *route)
{
	return protobuf_c_message_descriptor_get_field(&call__descriptor, route->operation);
}

void api_part_types(const struct api_route *route,
		    const ProtobufCMessageDescriptor *types[API_PARTS])
{
	types[0] = route->operation ? operation_field(route)->descriptor : NULL;
	types[1] = route->also;
	types[2] = &http_options__descriptor;
}

const ProtobufCFieldDescriptor *api_find_field(const struct api_route *route, const char *name,
					       size_t *ret_part)
{
	const ProtobufCMessageDescriptor *types[API_PARTS];
	const ProtobufCFieldDescriptor *field = NULL;

	api_part_types(route, types);
	if (streq(name, "tenant") || streq(name, "mode")) /* Not Credential's, nor FilePut's. */
		types[0] = NULL;
	for (size_t i = 0; i < API_PARTS && !field; i++) {
		field = types[i] ? decode_find(types[i], name) : NULL;
		*ret_part = i;
	}
	return field;
}

const char *api_list_fields(const struct api_route *route, char text[API_FIELDS_TEXT])
{
	const ProtobufCMessageDescriptor *own = NULL;
	char *end = text;

	if (route->fields && streq(route->fields, "*"))
		own = operation_field(route)->descriptor;
	else if (route->fields)
		end = stpcpy(stpcpy(end, route->fields), " ");
	for (size_t i = 0; own && i < own->n_fields; i++)
		end = stpcpy(mempcpy(end, own->fields[i].name, json_name_length(&own->fields[i])),
			     " ");
	if (route->flags & API_PAGED)
		end = stpcpy(end, PAGE " ");
	(void)stpcpy(end, route->flags & API_OPEN ? "" : CALLER);
	return text;
}

bool api_offers(const struct api_route *route, const char *name)
{
	char text[API_FIELDS_TEXT], *rest = text;

	(void)api_list_fields(route, text);
	while (rest && *name)
		if (streq(strsep(&rest, " "), name))
			return true;
	return false;
}

bool api_takes_json(const struct api_route *route)
{
	return *route->method == 'P' && !(route->flags & (API_RAW | API_FORM));
}

bool api_takes_query(const struct api_route *route, const char *name)
{
	const ProtobufCFieldDescriptor *field;
	size_t part;

	if (!api_offers(route, name))
		return false;
	field = api_find_field(route, name, &part);
	if (field->type == PROTOBUF_C_TYPE_MESSAGE && !json_is_map(field))
		return false;
	return !api_takes_json(route) || (route->flags & API_QUERY) || streq(name, "tenant") ||
	       streq(name, "agent");
}

/* The field, if the client may give it now. */
static const ProtobufCFieldDescriptor *claim(struct api_request *request, const char *name,
					     ProtobufCMessage **ret_part, struct error *err)
{
	const ProtobufCFieldDescriptor *field;
	char names[API_FIELDS_TEXT];
	uint64_t bit;
	size_t part;

	if (!api_offers(request->route, name)) {
		(void)api_list_fields(request->route, names);
		error_set(err, ERR_INVALID_ARGUMENT,
			  "`%.64s` is unknown here; this route takes: %s", name,
			  *names ? names : "nothing");
		return NULL;
	}
	field = api_find_field(request->route, name, &part);
	*ret_part = request->parts[part];
	bit = UINT64_C(1) << (field - (*ret_part)->descriptor->fields);
	if ((request->given[part] & bit) && field->label != PROTOBUF_C_LABEL_REPEATED) {
		error_set(err, ERR_INVALID_ARGUMENT, "`%s` is given twice", name);
		return NULL;
	}
	request->given[part] |= bit;
	return field;
}

static int set_field(struct api_request *request, const char *name, const char *text,
		     struct error *err)
{
	size_t part;
	const ProtobufCFieldDescriptor *field = api_find_field(request->route, name, &part);

	if (streq(name, "port") && streq(text, "app"))
		text = "0";
	return decode_field(request->parts[part], field, text, err);
}

static int read_path(struct api_request *request, struct error *err)
{
	const struct api_route *route = request->route;
	auto_free char *pattern = strdup(route->path);
	char *names = pattern, *values = request->segments = strdup(request->exchange->path);

	if (!names || !values)
		return api_no_memory(err);
	while (names) {
		char *name = strsep(&names, "/"), *value = strsep(&values, "/");

		if (*name++ != '{')
			continue;
		name[strlen(name) - 1] = '\0';
		(void)MHD_http_unescape(value);
		if (streq(name, "id") && starts_with(route->path, API_SANDBOXES))
			request->call.sandbox = value;
		else if (set_field(request, name, value, err) < 0)
			return -1;
	}
	return route->fixed[0] ? set_field(request, route->fixed[0], route->fixed[1], err) : 0;
}

static int read_json(struct api_request *request, const char *text, size_t size, struct error *err)
{
	auto_json json_t *object = NULL;
	const char *name;
	json_t *value;

	if (size == 0)
		return 0;
	if (exchange_charge(request->exchange, decode_memory(text, size), err) < 0 ||
	    !(object = decode_parse(text, size, err)))
		return -1;
	if (!json_is_object(object))
		return fail(err, ERR_INVALID_ARGUMENT, "the body must be a JSON object");
	json_object_foreach(object, name, value)
	{
		ProtobufCMessage *part;
		const ProtobufCFieldDescriptor *field = claim(request, name, &part, err);

		if (!field || decode_member(part, field, value, err) < 0)
			return -1;
	}
	return 0;
}

static ssize_t read_exchange(void *exchange, const char **ret_piece, struct error *err)
{
	return exchange_read(exchange, ret_piece, err);
}

struct api_source api_body(struct api_request *request)
{
	return (struct api_source){ read_exchange, request->exchange, request->exchange->size };
}

static int read_form_json(struct api_request *request, struct error *err)
{
	auto_free char *text = malloc(MAX_FORM_JSON);
	const char *piece;
	size_t size = 0;
	ssize_t n;

	if (!text)
		return api_no_memory(err);
	while ((n = form_read(request->form, &piece, err)) > 0) {
		if ((size_t)n > MAX_FORM_JSON - size)
			return fail(err, ERR_TRANSFER_TOO_LARGE,
				    "the form's `request` is over 1 MiB; put files in the archive");
		if (exchange_charge(request->exchange, (size_t)n, err) < 0)
			return -1;
		memcpy(text + size, piece, (size_t)n);
		size += (size_t)n;
	}
	return n < 0 ? -1 : read_json(request, text, size, err);
}

/* The archive is read as it comes, so nothing can follow it: it would be too late to count. */
static ssize_t read_form_archive(void *form, const char **ret_piece, struct error *err)
{
	ssize_t n = form_read(form, ret_piece, err);

	if (n != 0 || (n = form_next(form, err)) <= 0)
		return n;
	return fail(err, ERR_INVALID_ARGUMENT, "`archive` must be the form's last part");
}

static int read_archive_form(struct api_request *request, struct error *err)
{
	int found = form_next(request->form, err);

	if (found > 0 && streq(request->form->name, "request"))
		found = read_form_json(request, err) < 0 ? -1 : form_next(request->form, err);
	if (found <= 0)
		return found;
	if (!streq(request->form->name, "archive"))
		return fail(
			err, ERR_INVALID_ARGUMENT,
			"this form has two parts: `request`, which is JSON, and then `archive`");
	request->archive =
		(struct api_source){ read_form_archive, request->form, EXCHANGE_UNKNOWN_SIZE };
	return 0;
}

static bool has_archive_type(const struct exchange *exchange)
{
	for (size_t i = 0; i < ARRAY_LEN(archive_types); i++)
		if (exchange_lists(exchange, "Content-Type", archive_types[i]))
			return true;
	return false;
}

static int read_body(struct api_request *request, struct error *err)
{
	struct exchange *exchange = request->exchange;
	const unsigned flags = request->route->flags;
	const char *type = exchange_header(exchange, "Content-Type"), *text;
	size_t size;

	if ((flags & API_FORM) ||
	    ((flags & API_ARCHIVE) && exchange_lists(exchange, "Content-Type", FORM_TYPE))) {
		request->form = form_open(type ? type : "", api_body(request), err);
		if (!request->form)
			return -1;
		return flags & API_ARCHIVE ? read_archive_form(request, err) : 0;
	}
	if ((flags & API_ARCHIVE) && has_archive_type(exchange)) {
		request->archive = api_body(request);
		return 0;
	}
	if (!api_takes_json(request->route) || exchange->size == 0)
		return 0;
	text = exchange_read_all(exchange, API_MAX_JSON, &size, err);
	if (text && (flags & API_ARCHIVE) && memchr(text, '\0', size))
		return fail(err, ERR_INVALID_ARGUMENT,
			    "the body is not JSON; send an archive with `Content-Type: " BYTES_TYPE
			    "`");
	return text ? read_json(request, text, size, err) : -1;
}

struct query {
	struct api_request *request;
	struct error *err;
};

static int read_parameter(void *context, const char *name, const char *value)
{
	const struct query *query = context;
	const ProtobufCFieldDescriptor *field;
	ProtobufCMessage *part;

	if (!*name && !*value)
		return 0;
	field = claim(query->request, name, &part, query->err);
	if (field && !api_takes_query(query->request->route, name))
		return fail(query->err, ERR_INVALID_ARGUMENT,
			    "`%s` goes in the body, as JSON, and not in the query", name);
	return field ? decode_field(part, field, value, query->err) : -1;
}

static void make_call(struct api_request *request)
{
	const ProtobufCFieldDescriptor *field = operation_field(request->route);
	HttpOptions *options = request->options;
	Call *call = &request->call;
	char *path = ".";

	request->backend = request->exchange->backend;
	if (*options->tenant)
		request->backend.tenant = options->tenant;
	if (*options->agent)
		request->backend.agent = options->agent;
	if (*options->sandbox)
		call->sandbox = options->sandbox;
	call->operation_case = request->route->operation;
	if (*options->path) /* protobuf-c leaves out a oneof whose string is the default. */
		path = options->path;
	if (field && field->type == PROTOBUF_C_TYPE_STRING)
		*(char **)((char *)call + field->offset) = *options->id ? options->id : path;
	else if (field)
		*(void **)((char *)call + field->offset) = request->own;
}

int api_read_input(struct api_request *request, struct error *err)
{
	const ProtobufCMessageDescriptor *types[API_PARTS];

	api_part_types(request->route, types);
	for (size_t i = 0; i < API_PARTS; i++)
		if (types[i] && !(request->parts[i] = decode_message(types[i], NULL, err)))
			return -1;
	if (read_path(request, err) < 0 ||
	    exchange_each_parameter(request->exchange, read_parameter,
				    &(struct query){ request, err }) < 0 ||
	    read_body(request, err) < 0)
		return -1;
	make_call(request);
	return 0;
}
