#include "supervisor/cli/keys.h"

#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define BLANKS " \t\r\n"

bool keys_parse(char *text, size_t size, char **ret_key, char **ret_secret)
{
	char *colon;

	if (memchr(text, '\0', size))
		return false;
	while (size > 0 && strchr(BLANKS, text[size - 1]))
		size--;
	text[size] = '\0';
	if (starts_with(text, BYTE_ORDER_MARK))
		text += strlen(BYTE_ORDER_MARK);
	text += strspn(text, BLANKS);
	colon = strchr(text, ':');
	if (!colon || colon == text || !colon[1] || strpbrk(text, "\r\n"))
		return false;
	*colon = '\0';
	*ret_key = text;
	*ret_secret = colon + 1;
	return true;
}
