/* `cubby audit`: cubbyd's records, or with no cubbyd the launcher's. */
#include "supervisor/cli/calls/remote.h"
#include "supervisor/cli/trail.h"

#include <inttypes.h>

/* A record has only the fields that its operation fills in. Some of those may be 0. */
static bool is_shown(const AuditRecord *record, const ProtobufCFieldDescriptor *field)
{
	const char *name = field->name;

	if (streq(name, "version") || streq(name, "time_ns") || streq(name, "id"))
		return false;
	return !json_field_empty(&record->base, field) || streq(name, "uid") ||
	       (streq(name, "exit_code") && streq(record->operation, "exit")) ||
	       (streq(name, "size") && *record->path);
}

static void add_members(struct json_object *object, const void *item)
{
	const ProtobufCFieldDescriptor *fields = audit_record__descriptor.fields;
	const AuditRecord *record = item;
	char time[TIME_TEXT];

	json_add_key(object, "id");
	printf("\"%" PRIu64 "\"", record->id ? record->id : (uint64_t)record->time_ns);
	json_add_string(object, "time", json_format_time(record->time_ns, true, time));
	for (size_t i = 0; i < audit_record__descriptor.n_fields; i++)
		if (is_shown(record, &fields[i]))
			json_add_field(object, &record->base, &fields[i]);
}

/* A name needs no quotes. */
static void print_value(const AuditRecord *record, const ProtobufCFieldDescriptor *field)
{
	char *const *text = (const void *)((const char *)record + field->offset);

	if (field->type == PROTOBUF_C_TYPE_STRING && field->label != PROTOBUF_C_LABEL_REPEATED &&
	    rule_name_ok(*text))
		(void)fputs(*text, stdout);
	else
		json_print_field(stdout, &record->base, field);
}

static void print_line(const void *item)
{
	const ProtobufCFieldDescriptor *fields = audit_record__descriptor.fields;
	const AuditRecord *record = item;
	char time[TIME_TEXT];

	(void)fputs(json_format_time(record->time_ns, true, time), stdout);
	for (size_t i = 0; i < audit_record__descriptor.n_fields; i++) {
		if (!is_shown(record, &fields[i]))
			continue;
		printf(" %s=", fields[i].name);
		print_value(record, &fields[i]);
	}
	(void)putchar('\n');
}

static const struct view records = { "records", add_members, .print_line = print_line };

int cli_audit(const struct arguments *arguments, struct error *err)
{
	Call call = remote_call(arguments, CALL__OPERATION_AUDIT);
	AuditCall audit = AUDIT_CALL__INIT;
	auto_listing struct listing listing =
		listing_begin(&records, arguments, !arguments_has(arguments, OPTION_FOLLOW));
	auto_dialogue struct dialogue remote = REMOTE_INIT;

	audit.operation = arguments_value(arguments, OPTION_OPERATION, "");
	audit.outcome = arguments_value(arguments, OPTION_OUTCOME, "");
	audit.since_ns = (int64_t)arguments->numbers[OPTION_SINCE];
	audit.until_ns = (int64_t)arguments->numbers[OPTION_UNTIL];
	audit.last = (uint32_t)arguments->numbers[OPTION_LAST];
	audit.follow = arguments_has(arguments, OPTION_FOLLOW);
	call.audit = &audit;
	if (dialogue_start(&remote, &call, NULL, err) == 0) {
		if (listing_receive(&listing, &remote, err) < 0)
			return -1;
	} else if (!remote.gone || audit.follow || remote_token() ||
		   trail_read(&call, &listing, err) < 0) {
		return -1;
	}
	return listing_end(&listing, err);
}
