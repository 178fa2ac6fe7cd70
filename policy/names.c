#include "policy/names.h"

#define LABEL_MAX_LENGTH 63
#define DIGITS "0123456789"

/* As inet_aton() and URL parsers see it, to which "0x" alone is zero. */
static bool is_number(const char *label)
{
	if (starts_with(label, "0x"))
		return label[2 + strspn(label + 2, DIGITS "abcdef")] == '\0';
	return label[strspn(label, DIGITS)] == '\0';
}

bool name_parse(const char *text, size_t length, char ret[NAME_SIZE])
{
	char name[NAME_SIZE];
	size_t label = 0; /* Where the current one starts. */

	if (length > 0 && text[length - 1] == '.')
		length--;
	if (length >= NAME_SIZE)
		return false;
	for (size_t i = 0; i < length; i++) {
		char c = text[i] >= 'A' && text[i] <= 'Z' ? text[i] - 'A' + 'a' : text[i];
		bool plain =
			(c >= 'a' && c <= 'z') || (c >= '0' && c <= '9') || c == '-' || c == '_';

		if (c == '.' && i > label)
			label = i + 1;
		else if (!plain || i - label >= LABEL_MAX_LENGTH)
			return false;
		name[i] = c;
	}
	name[length] = '\0';
	if (label == length || is_number(name + label))
		return false;
	memcpy(ret, name, length + 1);
	return true;
}
