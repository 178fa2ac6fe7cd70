#include "supervisor/files/charset.h"

#include "common/text.h"

#include <iconv.h>
#include <langinfo.h>
#include <time.h>
#include <wchar.h>

static locale_t utf8;

int charset_load(struct error *err)
{
	iconv_t converter;

	utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", NULL);
	if (!utf8)
		return fail(err, ERR_INTERNAL, "cannot load the locale C.UTF-8: %m");
	/* The first use reads the list of converters. This one, libarchive's, is built in. */
	converter = iconv_open(nl_langinfo(CODESET), "UTF-8");
	if ((intptr_t)converter == -1 || iconv_close(converter) < 0)
		return fail(err, ERR_INTERNAL, "cannot load iconv: %m");
	/* A zip holds local times. With TZ unset, every mktime() would look for the zone again. */
	if (setenv("TZ", ":/etc/localtime", 0) < 0)
		return fail(err, ERR_INTERNAL, "cannot set the time zone: %m");
	tzset();
	return 0;
}

locale_t charset_utf8(void)
{
	return utf8;
}

bool charset_is_utf8(const char *text)
{
	size_t length = 1;

	for (; *text && length > 0; text += length)
		length = text_char_length(text);
	return length > 0;
}

char *charset_mend(const char *text, char *result)
{
	while (*text) {
		size_t length = text_char_length(text);

		result = length > 0 ? mempcpy(result, text, length) : stpcpy(result, "\ufffd");
		text += length > 0 ? length : 1;
	}
	*result = '\0';
	return result + 1;
}

void charset_from_cp437(const char *text, char *result)
{
	static const wchar_t upper_half[] = L"ÇüéâäàåçêëèïîìÄÅÉæÆôöòûùÿÖÜ¢£¥₧ƒ"
					    L"áíóúñÑªº¿⌐¬½¼¡«»░▒▓│┤╡╢╖╕╣║╗╝╜╛┐"
					    L"└┴┬├─┼╞╟╚╔╩╦╠═╬╧╨╤╥╙╘╒╓╫╪┘┌█▄▌▐▀"
					    L"αßΓπΣσµτΦΘΩδ∞φε∩≡±≥≤⌠⌡÷≈°∙·√ⁿ²■\u00a0";
	locale_t before = uselocale(utf8);
	mbstate_t state = { 0 };

	for (const unsigned char *byte = (const unsigned char *)text; *byte; byte++)
		result += wcrtomb(result, *byte < 128 ? *byte : upper_half[*byte - 128], &state);
	*result = '\0';
	(void)uselocale(before);
}
