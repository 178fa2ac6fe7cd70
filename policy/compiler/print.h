/* Writes a view, with every control character escaped. A failure shows in ferror(out). */
#pragma once

#include <jansson.h>
#include <stdio.h>

void print_json(json_t *value, FILE *out);
void print_yaml(json_t *value, FILE *out);

/* As YAML on one line, with no newline. */
void print_inline(json_t *value, FILE *out);
