#include "policy/compiler/values.h"

#include "policy/compiler/hints.h"

#include <inttypes.h>

#define DIGITS "0123456789"
#define TERM_PATTERN DECIMAL_PATTERN " *([DdHh]|[Mm]([Ss]|[Ii][Nn])?|[Ss]([Ee][Cc])?) *"

/* Digits alone: 1.000 is a thousand to some and one to others. */
bool values_parse_count(const char *text, uint64_t *ret)
{
	*ret = strtoull(text, NULL, 10); /* Too large a number stays too large. */
	return text[0] != '\0' && text[strspn(text, DIGITS)] == '\0';
}

static const char *format_count(uint64_t number, char text[UNITS_TEXT])
{
	(void)snprintf(text, UNITS_TEXT, "%" PRIu64, number);
	return text;
}

json_t *values_write_count(const struct viewing *viewing, union value value)
{
	(void)viewing;
	return json_integer((json_int_t)value.number);
}

static json_t *write_size(const struct viewing *viewing, union value value)
{
	char text[UNITS_TEXT];

	(void)viewing;
	return json_string(units_format_exact_size(value.number, text));
}

/* To the nearest thousandth of a core. */
static bool parse_cores(const char *text, uint64_t *ret_millis)
{
	char *end;
	double millis = strtod(text, &end) * 1000 + 0.5;

	if (end == text || *end != '\0' || text[strspn(text, DIGITS ".")] != '\0')
		return false;
	*ret_millis = millis < UINT32_MAX ? (uint64_t)millis : UINT32_MAX;
	return true;
}

static const char *format_cores(uint64_t millis, char text[UNITS_TEXT])
{
	(void)snprintf(text, UNITS_TEXT, "%g", (double)millis / 1000);
	return text;
}

static json_t *write_cores(const struct viewing *viewing, union value millis)
{
	(void)viewing;
	return millis.number % 1000 ? json_real((double)millis.number / 1000)
				    : json_integer((json_int_t)(millis.number / 1000));
}

static bool parse_boolean(const char *text, uint64_t *ret)
{
	static const char *const words[] = { "false", "true", "no", "yes", "off", "on" };

	for (size_t i = 0; i < ARRAY_LEN(words); i++)
		if (strcasecmp(text, words[i]) == 0) {
			*ret = i % 2;
			return true;
		}
	return false;
}

static json_t *write_boolean(const struct viewing *viewing, union value value)
{
	(void)viewing;
	return json_boolean(value.number);
}

static bool read_text(struct reading *reading, const struct key *key, const struct node *node,
		      union value *value)
{
	(void)reading, (void)key;
	value->text = node->text;
	return true;
}

static bool read_name(struct reading *reading, const struct key *key, const struct node *node,
		      union value *value)
{
	return rule_name_ok(node->text) && read_text(reading, key, node, value);
}

char *values_without_slash(struct reading *reading, const struct node *node)
{
	int length = (int)strlen(node->text);

	return arena_printf(reading->source->arena, "%.*s",
			    length - (length > 1 && node->text[length - 1] == '/'), node->text);
}

static bool read_place(struct reading *reading, const struct key *key, const struct node *node,
		       union value *value)
{
	(void)key;
	value->text = values_without_slash(reading, node);
	return value->text[0] != '\0';
}

static bool read_pattern(struct reading *reading, const struct key *key, const struct node *node,
			 union value *value)
{
	return rule_pattern_ok(node->text) && read_text(reading, key, node, value);
}

static bool read_reference(struct reading *reading, const struct key *key, const struct node *node,
			   union value *value)
{
	const struct node *section = tree_get(reading->root, key->section);

	if (!reading->root)
		return read_name(reading, key, node, value);
	if (tree_get(section, node->text))
		return read_text(reading, key, node, value);
	source_blame(reading->source, node->place, QUOTED " is not in '%s'%s", node->text,
		     key->section, hints_for_name(reading, section, node->text));
	return true;
}

const struct type values_size = { "a size such as 512MiB",
				  units_parse_size,
				  units_format_size,
				  .write = write_size,
				  .pattern = "^" SCALED_PATTERN "[Bb]? *$",
				  .json_type = "number" };
const struct type values_duration = { "a duration such as 90s or 1h30m", units_parse_duration,
				      units_format_duration,
				      .pattern = "^ *(" DECIMAL_PATTERN " *|(" TERM_PATTERN ")+)$",
				      .json_type = "number" };
const struct type values_count = { "a whole number",	  values_parse_count,
				   format_count,	  .write = values_write_count,
				   .pattern = "^[0-9]+$", .json_type = "integer" };
const struct type values_cores = { "a number of cores such as 2 or 0.5",
				   parse_cores,
				   format_cores,
				   .write = write_cores,
				   .pattern = "^" DECIMAL_PATTERN "$",
				   .json_type = "number" };
const struct type values_boolean = {
	"true or false", parse_boolean, .write = write_boolean,
	.pattern =
		"^([Tt][Rr][Uu][Ee]|[Ff][Aa][Ll][Ss][Ee]|[Yy][Ee][Ss]|[Nn][Oo]|[Oo]([Nn]|[Ff][Ff]))$",
	.json_type = "boolean"
};
const struct type values_text = { "text (\"\" for none)", .read = read_text };
const struct type values_name = { "a name of " NAME_RULE, .read = read_name };
const struct type values_place = { "an absolute path such as /data", .read = read_place,
				   .pattern = "^/", .json_type = "string" };
const struct type values_pattern = {
	"a pattern such as \"logs/**\", relative to the workspace or starting with /tmp/, of up to 1024 bytes, with no '.', '..' or final '/'",
	.read = read_pattern,
};
const struct type values_reference = { "a name that the policy defines", .read = read_reference,
				       .pattern = NAME_PATTERN };
