/* Not by libyaml's emitter, which quotes for itself alone: to it 1e3 and no are plain text. */
#include "policy/compiler/print.h"

#include "common/base.h"
#include "common/text.h"

#define NUMBERS JSON_REAL_PRECISION(7) /* Enough for thousandths of 4096 cores. */
#define LONGEST_IMPLICIT_KEY 1000      /* YAML allows 1024. */
#define INLINE_ENTRIES 6
#define INLINE_DEPTH 4 /* That of a variable. */

#define LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
#define DIGITS "0123456789"

void print_json(json_t *value, FILE *out)
{
	(void)json_dumpf(value, out, JSON_INDENT(2) | JSON_ENSURE_ASCII | NUMBERS);
	(void)fputc('\n', out);
}

/* Whether every version of YAML takes it for this text, wherever it stands. */
static bool is_plain(const char *text)
{
	static const char *const special[] = { "null", "true", "false", "yes", "no",
					       "on",   "off",  "y",	"n" };
	const size_t length = strlen(text), digits = strspn(text, DIGITS);

	for (size_t i = 0; i < ARRAY_LEN(special); i++)
		if (strcasecmp(text, special[i]) == 0)
			return false;
	if (length == 0 || strspn(text, LETTERS DIGITS " _./-'") < length ||
	    text[length - 1] == ' ')
		return false;
	/* After digits, these letters start a unit and continue no number. */
	return digits ? text[digits] && strchr("BKMGTkdhms", text[digits])
		      : strchr(LETTERS "/", text[0]) != NULL;
}

static uint32_t code_point(const char *text, size_t length)
{
	uint32_t code = (uint8_t)text[0] & (length == 1 ? 0x7f : 0x7f >> length);

	for (size_t i = 1; i < length; i++)
		code = code << 6 | (text[i] & 0x3f);
	return code;
}

/* The text is UTF-8. Besides controls, YAML takes some of it for line breaks, or refuses it. */
static void print_text(const char *text, FILE *out)
{
	size_t length;

	if (is_plain(text)) {
		(void)fputs(text, out);
		return;
	}
	(void)fputc('"', out);
	for (; *text && (length = text_char_length(text)); text += length) {
		uint32_t code = code_point(text, length);

		if (code == '"' || code == '\\' || code == '\n')
			(void)fprintf(out, "\\%c", code == '\n' ? 'n' : *text);
		else if (text_is_control(text) || code == 0x2028 || code == 0x2029 ||
			 code == 0xfeff || code == 0xfffe || code == 0xffff)
			(void)fprintf(out, "\\u%04x", code);
		else
			(void)fwrite(text, length, 1, out);
	}
	(void)fputc('"', out);
}

void print_inline(json_t *value, FILE *out)
{
	const char *name;
	json_t *entry;
	size_t i = 0;

	if (json_is_string(value)) {
		print_text(json_string_value(value), out);
	} else if (json_is_array(value)) {
		(void)fputc('[', out);
		json_array_foreach(value, i, entry)
		{
			(void)fputs(i ? ", " : "", out);
			print_inline(entry, out);
		}
		(void)fputc(']', out);
	} else if (json_is_object(value)) {
		(void)fputc('{', out);
		json_object_foreach(value, name, entry)
		{
			(void)fprintf(out, "%s%s: ", i++ ? ", " : "",
				      name); /* A key of the tables. */
			print_inline(entry, out);
		}
		(void)fputc('}', out);
	} else {
		(void)json_dumpf(value, out, JSON_ENCODE_ANY | NUMBERS);
	}
}

static bool fits_a_line(json_t *value, int depth)
{
	if (json_is_object(value))
		return json_object_size(value) == 0 || depth >= INLINE_DEPTH;
	return json_array_size(value) <= INLINE_ENTRIES &&
	       !json_is_object(json_array_get(value, 0));
}

static void print_block(json_t *value, int depth, FILE *out)
{
	const char *name;
	json_t *entry;
	size_t i;

	json_array_foreach(value, i, entry)
	{
		(void)fprintf(out, "%*s- ", 2 * depth, "");
		print_inline(entry, out);
		(void)fputc('\n', out);
	}
	json_object_foreach(value, name, entry)
	{
		const bool explicit = strlen(name) > LONGEST_IMPLICIT_KEY;

		(void)fprintf(out, "%*s%s", 2 * depth, "", explicit ? "? " : "");
		print_text(name, out);
		if (explicit)
			(void)fprintf(out, "\n%*s", 2 * depth, "");
		if (fits_a_line(entry, depth + 1)) {
			(void)fputs(": ", out);
			print_inline(entry, out);
			(void)fputc('\n', out);
		} else {
			(void)fputs(":\n", out);
			print_block(entry, depth + 1, out);
		}
	}
}

void print_yaml(json_t *value, FILE *out)
{
	print_block(value, 0, out);
}
