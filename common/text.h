/* Showing text that somebody else chose. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdio.h>

/* The length of the well-formed UTF-8 character that starts text, or 0. */
size_t text_char_length(const char *text);

/* The same, of text that ends after size bytes, which is at least 1. */
size_t text_char_length_within(const char *text, size_t size);

/* Whether that character is one of C0, C1 or DEL. */
bool text_is_control(const char *text);

/* Writes text with control characters and bytes that are not UTF-8 shown as \xNN. */
void text_print(FILE *out, const char *text);

/* Writes "cubby: ", the formatted text made printable, and a newline to standard error. */
void text_say(const char *format, ...) __attribute__((format(printf, 1, 2)));
