/* Why libyaml stopped, in words that say what to do. */
#pragma once

#include "policy/compiler/source.h"

#include <yaml.h>

struct place syntax_place(yaml_mark_t mark);
bool syntax_too_many_directives(const yaml_parser_t *parser);
void syntax_blame(struct source *source, const yaml_parser_t *parser);
