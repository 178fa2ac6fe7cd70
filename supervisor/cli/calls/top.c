#include "supervisor/cli/calls/top.h"

#include "common/text.h"
#include "supervisor/cli/signals.h"
#include "supervisor/cli/terminal.h"

#include <signal.h>
#include <sys/ioctl.h>
#include <sys/param.h>
#include <sys/signalfd.h>

#define INTERVAL_MS 2000
#define MIN_INTERVAL_MS 100
#define MAX_INTERVAL_MS 86400000
#define FIRST_INTERVAL_MS 1000

/* The other screen, with no cursor and no wrapping; and back. */
#define ENTER "\033[?1049h\033[?25l\033[?7l"
#define LEAVE "\033[?7h\033[?25h\033[?1049l"

static struct {
	struct top_sample sample;
	struct top_layout layout;
	struct terminal terminal;
	struct signals signals;
	int suspensions;      /* SIGTSTP. */
	int status;	      /* To exit with, or -1 to go on. */
	struct error trouble; /* Why the sample is old, if it has a message. */
} top = { .signals = { -1, -1 }, .suspensions = -1, .status = -1 };

static void print_keys(FILE *out, size_t hidden)
{
	(void)fprintf(out, "By %s%s", top_order_names[top.layout.order],
		      top.layout.reversed ? ", reversed" : "");
	if (hidden)
		(void)fprintf(out, "; %zu more", hidden);
	(void)fputs(".  q quit  c cpu  m memory  d disk  n network  r reverse\n", out);
}

static int compose(FILE *out, size_t rows)
{
	const size_t count = top.sample.count;
	struct error ignored;

	top.layout.rows = rows > 3 ? rows - 2 : 1;
	top_sort(&top.sample, &top.layout);
	if (*top.trouble.message) {
		(void)fputs("Trying again: ", out);
		text_print(out, top.trouble.message);
		(void)fputc('\n', out);
	} else {
		top_print_summary(out, &top.sample);
	}
	print_keys(out, count - MIN(count, top.layout.rows - 1));
	if (count == 0)
		return fputs("No sandbox is running. `cubby ls` lists those that are stopped.\n",
			     out);
	return top_print_table(out, &top.sample, &top.layout, &ignored);
}

/* Each line is erased first: in the last column, erasing after it would take a character along. */
static void paint(const char *text, size_t rows, size_t columns)
{
	for (size_t row = 1; row <= rows; row++) {
		size_t length = 0;

		for (size_t width = 0; text[length] && text[length] != '\n'; length++)
			if ((text[length] & 0xc0) != 0x80 && width++ == columns)
				break;
		printf("\033[%zuH\033[K%s%.*s\033[m", row, row == 3 ? "\033[1m" : "", (int)length,
		       text);
		text = strchrnul(text, '\n');
		text += *text == '\n';
	}
}

static void draw(void)
{
	struct winsize window = { 0 };
	auto_free char *text = NULL;
	size_t size, rows;
	FILE *out = top.terminal.raw ? open_memstream(&text, &size) : NULL;

	if (!out)
		return;
	(void)ioctl(STDOUT_FILENO, TIOCGWINSZ, &window);
	rows = window.ws_row ?: 24;
	top.layout.columns = window.ws_col ?: 80;
	if ((compose(out, rows) | fclose(out)) >= 0)
		paint(text, rows, top.layout.columns);
	(void)fflush(stdout);
}

static void take_screen(void)
{
	const bool had = top.terminal.raw;

	terminal_take(&top.terminal);
	if (top.terminal.raw && !had)
		(void)fputs(ENTER, stdout);
	draw();
}

static void leave_screen(void)
{
	if (top.terminal.raw)
		(void)fputs(LEAVE, stdout);
	(void)fflush(stdout);
	terminal_restore(&top.terminal);
}

static sigset_t only_suspension(void)
{
	sigset_t set;

	(void)sigemptyset(&set);
	(void)sigaddset(&set, SIGTSTP);
	return set;
}

/* The signal is pending, and stops this process as soon as it is let through. */
static void suspend(void)
{
	const sigset_t set = only_suspension();

	leave_screen();
	(void)sigprocmask(SIG_UNBLOCK, &set, NULL);
	(void)sigprocmask(SIG_BLOCK, &set, NULL);
	take_screen();
}

static void obey_key(void)
{
	char key;

	if (read(STDIN_FILENO, &key, 1) != 1 || key == 'q' || key == 'Q' || key == CTRL('D'))
		top.status = 0;
	else if (key == CTRL('C') || key == CTRL('\\'))
		top.status = 128 + (key == CTRL('C') ? SIGINT : SIGQUIT);
	else if (key == CTRL('Z'))
		(void)kill(0, SIGTSTP);
	else if (key == 'r')
		top.layout.reversed = !top.layout.reversed;
	else
		for (enum top_order order = 0; order < TOP_ORDERS; order++)
			if (key == *top_order_names[order])
				top.layout.order = order;
	draw();
}

/* Without a screen it has only `fd` to watch. */
static bool await(int fd, int64_t deadline)
{
	while (top.status < 0 && deadline_left_ms(deadline) > 0) {
		struct pollfd events[] = { { top.signals.stopping, POLLIN },
					   { top.suspensions, POLLIN },
					   { top.signals.others, POLLIN },
					   { top.terminal.raw ? STDIN_FILENO : -1, POLLIN },
					   { fd, POLLIN } };

		if (poll(events, ARRAY_LEN(events), deadline_left_ms(deadline)) <= 0)
			continue;
		if (events[0].revents)
			top.status = 128 + signals_next(top.signals.stopping);
		else if (events[1].revents)
			suspend();
		else if (events[2].revents)
			(signals_next(top.signals.others) == SIGCONT ? take_screen : draw)();
		else if (events[3].revents)
			obey_key();
		else
			break;
	}
	return top.status < 0;
}

static int open_screen(struct error *err)
{
	const sigset_t set = only_suspension();

	if (signals_watch(&top.signals, err) < 0)
		return -1;
	(void)sigprocmask(SIG_BLOCK, &set, NULL);
	top.suspensions = signalfd(-1, &set, SFD_CLOEXEC);
	(void)setvbuf(stdout, NULL, _IOFBF, 0);
	take_screen();
	return 0;
}

static int print(const struct arguments *arguments, bool again, struct error *err)
{
	top_sort(&top.sample, &top.layout);
	if (arguments_has(arguments, OPTION_JSON)) {
		top_print_json(stdout, &top.sample);
		return cli_flush(err);
	}
	top_print_summary(stdout, &top.sample);
	if (top_print_table(stdout, &top.sample, &top.layout, err) < 0)
		return -1;
	(void)fputs(again ? "\n" : "", stdout);
	return cli_flush(err);
}

static int measure(const struct arguments *arguments, struct error *err)
{
	if (top_measure(&top.sample, arguments, await, err) < 0)
		return -1;
	for (size_t i = 1; i < top.sample.count; i++) /* As root's token sees them. */
		top.layout.with_tenant |= !streq(top.sample.rows[i].sandbox->tenant,
						 top.sample.rows[0].sandbox->tenant);
	return 0;
}

static int watch(const struct arguments *arguments, int64_t interval_ms, struct error *err)
{
	for (int64_t pause_ms = MIN(interval_ms, FIRST_INTERVAL_MS);
	     await(-1, deadline_in(pause_ms));) {
		const bool failed = measure(arguments, err) < 0;

		if (top.status >= 0)
			break;
		if (failed && err->code != ERR_UNAVAILABLE)
			return -1;
		if (failed && !top.terminal.interactive && !*top.trouble.message)
			cli_complain(err);
		top.trouble = failed ? *err : (struct error){ 0 };
		pause_ms = failed ? MIN(interval_ms, FIRST_INTERVAL_MS) : interval_ms;
		if (top.terminal.interactive)
			draw();
		else if (!failed && print(arguments, true, err) < 0)
			return -1;
	}
	return top.status;
}

static int print_once(const struct arguments *arguments, int64_t interval_ms, struct error *err)
{
	if (top.sample.count > 0 && await(-1, deadline_in(interval_ms)) &&
	    measure(arguments, err) < 0)
		return -1;
	return print(arguments, false, err);
}

static bool has_screen(const struct arguments *arguments)
{
	return !arguments_has(arguments, OPTION_ONCE) && !arguments_has(arguments, OPTION_JSON) &&
	       isatty(STDIN_FILENO) && isatty(STDOUT_FILENO) &&
	       !streq(getenv("TERM") ?: "", "dumb");
}

static int show(const struct arguments *arguments, int64_t interval_ms, struct error *err)
{
	if (measure(arguments, err) < 0)
		return -1;
	top.terminal.interactive = has_screen(arguments);
	if (top.terminal.interactive)
		return open_screen(err) < 0 ? -1
					    : watch(arguments, interval_ms ?: INTERVAL_MS, err);
	if (interval_ms && !arguments_has(arguments, OPTION_ONCE))
		return watch(arguments, interval_ms, err);
	return print_once(arguments, interval_ms ?: FIRST_INTERVAL_MS, err);
}

int cli_top(const struct arguments *arguments, struct error *err)
{
	const char *order = arguments_value(arguments, OPTION_SORT, "cpu");
	const uint64_t interval_ms = arguments->numbers[OPTION_INTERVAL];
	int result;

	top.layout = (struct top_layout){ .rows = SIZE_MAX, .columns = SIZE_MAX };
	top.layout.with_tenant =
		getuid() == 0 && !remote_token() && !arguments_has(arguments, OPTION_TENANT);
	while (!streq(order, top_order_names[top.layout.order]))
		if (++top.layout.order == TOP_ORDERS)
			return misuse(err, "--sort is cpu, memory, disk or network");
	if (arguments_has(arguments, OPTION_INTERVAL) &&
	    (interval_ms < MIN_INTERVAL_MS || interval_ms > MAX_INTERVAL_MS))
		return misuse(err, "--interval is from 100ms to 24h");
	result = show(arguments, (int64_t)interval_ms, err);
	leave_screen();
	top_sample_done(&top.sample);
	return result;
}
