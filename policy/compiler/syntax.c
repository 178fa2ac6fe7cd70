#include "policy/compiler/syntax.h"

#define MAX_TAG_DIRECTIVES 16

struct place syntax_place(yaml_mark_t mark)
{
	return (struct place){ (unsigned)mark.line + 1, (unsigned)mark.column + 1 };
}

/* libyaml gives a byte offset alone for text that it cannot decode. */
static struct place place_at(const struct source *source, size_t offset)
{
	struct place place = { 1, 1 };

	for (size_t i = 0; i < offset && i < source->size; i++)
		if (source->text[i] == '\n')
			place = (struct place){ place.line + 1, 1 };
		else if ((source->text[i] & 0xc0) != 0x80)
			place.column++;
	return place;
}

bool syntax_too_many_directives(const yaml_parser_t *parser)
{
	return parser->tag_directives.top - parser->tag_directives.start > MAX_TAG_DIRECTIVES;
}

/* Text pasted from a web page has them, and they look like the spaces that YAML needs. */
static void blame_no_break_space(struct source *source)
{
	const char *found = memmem(source->text, source->size, "\xc2\xa0", 2);

	if (found)
		source_blame(
			source, place_at(source, (size_t)(found - source->text)),
			"this is a no-break space; if it is not part of a text, type a plain one");
}

void syntax_blame(struct source *source, const yaml_parser_t *parser)
{
	struct place place = syntax_place(parser->problem_mark);

	if (parser->error == YAML_MEMORY_ERROR)
		arena_exhausted();
	if (parser->error == YAML_READER_ERROR && syntax_too_many_directives(parser))
		source_blame(source, (struct place){ 1, 1 },
			     "too many %%TAG lines; a policy needs none");
	else if (parser->error == YAML_READER_ERROR)
		source_blame(source, place_at(source, parser->problem_offset),
			     "%s; save the file as plain text in UTF-8", parser->problem);
	else if (parser->error == YAML_SCANNER_ERROR && *parser->buffer.pointer == '\t')
		source_blame(source, place, "YAML allows no tab here; indent with spaces");
	else if (parser->error == YAML_SCANNER_ERROR && *parser->buffer.pointer == '`')
		source_blame(source, place,
			     "YAML allows no ` here; remove a Markdown fence, or quote the text");
	else if (parser->context && streq(parser->context, "while scanning an alias"))
		source_blame(
			source, syntax_place(parser->context_mark),
			"YAML takes a leading * for an alias; quote the text, as in \"*.example.org\"");
	else
		source_blame(
			source, place,
			"not valid YAML: %s%s; check the indentation and brackets, and quote text that has punctuation",
			parser->problem,
			parser->context
				? arena_printf(source->arena, " %s from line %u", parser->context,
					       syntax_place(parser->context_mark).line)
				: "");
	if (parser->error != YAML_READER_ERROR)
		blame_no_break_space(source);
}
