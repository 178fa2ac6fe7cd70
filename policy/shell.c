#include "policy/shell.h"

#define LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"

static bool is_among(const char *word, size_t length, const char *const *list)
{
	for (; *list; list++)
		if (strlen(*list) == length && memcmp(*list, word, length) == 0)
			return true;
	return false;
}

const char *shell_text_of(const Exec *exec)
{
	/* By whole name: a program of the caller's own may be called bash too. */
	static const char *const shells[] = { "sh",	   "bash",	  "/bin/sh",
					      "/bin/bash", "/usr/bin/sh", "/usr/bin/bash",
					      NULL };
	char *const *argv = exec->argv;

	if (exec->n_argv < 3 || !is_among(argv[0], strlen(argv[0]), shells))
		return NULL;
	if (exec->n_argv == 3 && (streq(argv[1], "-c") || streq(argv[1], "-lc")))
		return argv[2];
	return exec->n_argv == 4 && streq(argv[1], "-l") && streq(argv[2], "-c") ? argv[3] : NULL;
}

/* Returns what follows the word, or NULL unless it is plain. */
static const char *read_word(const char *text, char **out)
{
	const char *start = text;
	char quote = '\0';

	for (; *text && (quote || !strchr(" \t\n", *text)); text++) {
		if (quote ? *text == quote : *text == '\'' || *text == '"') {
			quote = quote ? '\0' : *text;
			continue;
		}
		if (quote == '"' && strchr("$`\\", *text))
			return NULL;
		if (!quote && !(*text & 0x80) && !strchr(LETTERS "_-./:,=+@%^", *text) &&
		    (*text != '~' || text == start || strchr("=:", text[-1])))
			return NULL;
		*(*out)++ = *text == ' ' ? SHELL_INNER_SPACE : *text;
	}
	return quote ? NULL : text;
}

bool shell_read_plain(const char *text, char *words)
{
	char *out = words;

	text += strspn(text, " \t\n");
	for (bool first = true; text[strspn(text, " \t\n")]; first = false) {
		text += strspn(text, " \t");
		if (!first)
			*out++ = ' ';
		if (*text == '\n' || !(text = read_word(text, &out)))
			return false;
	}
	*out = '\0';
	/* Quotes do not stop bash's printf, test and read from expanding these in a subscript. */
	return !memchr(words, '=', strcspn(words, " ")) && !strchr(words, '`') &&
	       !strstr(words, "$(") && !strstr(words, "${");
}

size_t shell_split(const char *text, char *parts)
{
	char *out = parts, *part = parts;

	do {
		if (*text == '\\' && text[1] == '\n') {
			text++;
		} else if (!*text || strchr(";&|\n()`{}", *text)) {
			out -= out > part && out[-1] == ' ';
			if (out > part)
				*out++ = '\0';
			part = out;
		} else if (*text == ' ' || *text == '\t') {
			if (out > part && out[-1] != ' ')
				*out++ = ' ';
		} else if (!strchr("'\"\\", *text)) {
			*out++ = *text;
		}
	} while (*text++);
	return (size_t)(out - parts);
}

bool shell_leads_in(const char *word, size_t length)
{
	static const char *const leaders[] = {
		"!",	"bash", "builtin", "command", "dash",  "do",	"elif",	  "else",
		"env",	"eval", "exec",	   "if",      "nice",  "nohup", "setsid", "sh",
		"sudo", "then", "time",	   "timeout", "until", "while", "xargs",  NULL,
	};

	return length > 0 && (strchr("-0123456789", *word) || memchr(word, '=', length) ||
			      is_among(word, length, leaders));
}
