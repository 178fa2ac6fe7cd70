#include "supervisor/cli/progress.h"

#include "common/clock.h"
#include "common/text.h"
#include "policy/units.h"

#include <stdio.h>
#include <sys/ioctl.h>

#define QUIET_MS 500
#define BAR_WIDTH 24
#define ERASE_LINE "\r\033[K"

static struct {
	const char *label;
	int64_t began;
	bool drawn;
} bar;

void progress_begin(const char *label)
{
	bar.label = label;
	bar.began = deadline_in(0);
}

void progress_update(uint64_t done, uint64_t total)
{
	int64_t elapsed_ms = deadline_in(0) - bar.began;
	char line[160], gauge[BAR_WIDTH + 16] = "", size[UNITS_TEXT], rate[UNITS_TEXT];
	pid_t foreground = tcgetpgrp(STDERR_FILENO);
	struct winsize window;

	if (!bar.label || elapsed_ms < QUIET_MS || ioctl(STDERR_FILENO, TIOCGWINSZ, &window) < 0 ||
	    (foreground > 0 && foreground != getpgrp()))
		return;
	if (total > 0) {
		double part = done < total ? (double)done / (double)total : 1;

		(void)snprintf(gauge, sizeof gauge, "[%-*.*s] %3d%%  ", BAR_WIDTH,
			       (int)(part * BAR_WIDTH), "########################",
			       (int)(part * 100));
	}
	(void)snprintf(line, sizeof line, "%s %s%s  %s/s", bar.label, gauge,
		       units_format_size(done, size),
		       units_format_size(done / (uint64_t)elapsed_ms * 1000, rate));
	(void)fprintf(stderr, ERASE_LINE "%.*s", window.ws_col > 1 ? window.ws_col - 1 : 79, line);
	(void)fflush(stderr);
	bar.drawn = true;
}

void progress_clear(void)
{
	if (bar.drawn) {
		(void)fputs(ERASE_LINE, stderr);
		(void)fflush(stderr);
	}
	bar.drawn = false;
}

void progress_notice(const char *text)
{
	progress_clear();
	text_say("%s", text);
}
