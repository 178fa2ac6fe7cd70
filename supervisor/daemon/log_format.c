#include "supervisor/daemon/log_format.h"

#include "common/clock.h"
#include "common/text.h"
#include "supervisor/daemon/log.h"
#include "supervisor/json.h"

#include <ctype.h>

static const char *const level_names[] = {
	[LOG_ERR] = "error", [LOG_WARNING] = "warning", [LOG_NOTICE] = "notice",
	[LOG_INFO] = "info", [LOG_DEBUG] = "debug",
};

int log_level_named(const char *name)
{
	for (int level = LOG_ERR; level <= LOG_DEBUG; level++)
		if (streq(name, level_names[level]))
			return level;
	return -1;
}

/* With control characters escaped, no value can end its line and begin another field. */
void log_format_journal(FILE *out, const struct log_entry *entry)
{
	(void)fprintf(out, "PRIORITY=%d\nSYSLOG_IDENTIFIER=cubbyd\nCUBBY_EVENT=%s\nMESSAGE=",
		      entry->level, entry->event);
	text_print(out, entry->message);
	for (const char *const *field = entry->fields; field && *field; field += 2) {
		if (!*field[1])
			continue;
		(void)fputs("\nCUBBY_", out);
		for (const char *letter = field[0]; *letter; letter++)
			(void)fputc(toupper((unsigned char)*letter), out);
		(void)fputc('=', out);
		text_print(out, field[1]);
	}
	(void)fputc('\n', out);
}

static void add_pair(FILE *out, const char *name, const char *value)
{
	const char *rest = value;

	while (isalnum((unsigned char)*rest) || (*rest && strchr("-./:_", *rest)))
		rest++;
	(void)fprintf(out, " %s=", name);
	if (*rest)
		json_print_string(out, value);
	else
		(void)fputs(value, out);
}

void log_format_line(FILE *out, const struct log_entry *entry)
{
	char time[TIME_TEXT];

	if (entry->announced) {
		(void)fputs("cubby: ", out);
		text_print(out, entry->message);
	} else {
		(void)fprintf(out, "time=%s level=%s event=%s",
			      json_format_time(clock_ns(CLOCK_REALTIME), true, time),
			      level_names[entry->level], entry->event);
		for (const char *const *field = entry->fields; field && *field; field += 2)
			if (*field[1])
				add_pair(out, field[0], field[1]);
		add_pair(out, "message", entry->message);
	}
	(void)fputc('\n', out);
}
