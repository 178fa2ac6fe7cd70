#include "supervisor/daemon/log.h"

#include "common/fs.h"
#include "supervisor/daemon/log_format.h"
#include "supervisor/deadline.h"

#include <inttypes.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <sys/queue.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#define MAX_MESSAGE 2048
#define MAX_QUEUED MIB
#define WINDOW_MS 10000
#define MAX_URGENT 100 /* Of one event in one window: warnings and errors, and the rest. */
#define MAX_ORDINARY 1000
#define FINISH_MS 2000

struct queued {
	char *text;
	size_t size;
	STAILQ_ENTRY(queued) link;
};

int log_level = LOG_INFO;

static int journal = -1;
static bool started;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* For all that follows. */
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static STAILQ_HEAD(, queued) queue = STAILQ_HEAD_INITIALIZER(queue);
static size_t queued_size; /* With the one that is being written. */
static int64_t window_end;
static uint64_t suppressed, unreported;

static struct budget {
	const char *event;
	unsigned used;
	uint64_t missed;
} budgets[64];

/* The socket is named each time, since journald may have been restarted. */
static void deliver(const struct queued *item)
{
	static const struct sockaddr_un address = { AF_UNIX, "/run/systemd/journal/socket" };

	if (journal < 0 || sendto(journal, item->text, item->size, MSG_NOSIGNAL,
				  (const struct sockaddr *)&address, sizeof address) < 0)
		(void)!fs_write_all(STDERR_FILENO, item->text, item->size);
}

static void enqueue(const struct log_entry *entry)
{
	auto_free struct queued *item = calloc(1, sizeof *item);
	FILE *out = item ? open_memstream(&item->text, &item->size) : NULL;

	if (!out)
		return;
	(journal < 0 ? log_format_line : log_format_journal)(out, entry);
	if (fclose(out) != 0) {
		free(item->text);
		return;
	}
	STAILQ_INSERT_TAIL(&queue, item, link);
	queued_size += item->size;
	item = NULL;
	(void)pthread_cond_broadcast(&changed);
}

static void report_missed(struct budget *budget)
{
	char count[24], message[128];

	(void)snprintf(count, sizeof count, "%" PRIu64, budget->missed);
	(void)snprintf(message, sizeof message,
		       "%s %s events were not logged: they came too fast, or the reader is slow",
		       count, budget->event);
	enqueue(&(struct log_entry){ LOG_WARNING, "suppressed",
				     LOG_FIELDS("kind", budget->event, "count", count), message });
	unreported -= budget->missed;
	budget->missed = 0;
}

static void begin_window(void)
{
	window_end = deadline_in(WINDOW_MS);
	for (size_t i = 0; i < ARRAY_LEN(budgets); i++) {
		budgets[i].used = 0;
		if (budgets[i].missed && queued_size < MAX_QUEUED)
			report_missed(&budgets[i]);
	}
}

/* Each kind of event has a budget of its own, so that a flood of one hides no other. */
static bool admit(const struct log_entry *entry)
{
	struct budget *budget = budgets;

	if (deadline_left_ms(window_end) == 0)
		begin_window();
	while (budget->event && !streq(budget->event, entry->event) &&
	       budget < &budgets[ARRAY_LEN(budgets) - 1])
		budget++;
	budget->event = entry->event;
	if (budget->used++ < (entry->level <= LOG_WARNING ? MAX_URGENT : MAX_ORDINARY) &&
	    queued_size < MAX_QUEUED)
		return true;
	budget->missed++;
	suppressed++;
	if (unreported++ == 0)
		(void)pthread_cond_broadcast(&changed);
	return false;
}

static void await_change(int64_t deadline)
{
	const struct timespec limit = deadline_as_monotonic(deadline);

	(void)pthread_cond_clockwait(&changed, &lock, CLOCK_MONOTONIC, &limit);
}

/* Needs the lock, and lets go of it meanwhile. */
static void write_first(void)
{
	struct queued *item = STAILQ_FIRST(&queue);

	STAILQ_REMOVE_HEAD(&queue, link);
	(void)pthread_mutex_unlock(&lock);
	deliver(item);
	(void)pthread_mutex_lock(&lock);
	queued_size -= item->size;
	free(item->text);
	free(item);
	(void)pthread_cond_broadcast(&changed);
}

static void *keep_writing(void *unused)
{
	sigset_t all;

	(void)sigfillset(&all);
	(void)pthread_sigmask(SIG_BLOCK, &all, NULL);
	for ((void)pthread_mutex_lock(&lock);;) {
		if (!STAILQ_EMPTY(&queue))
			write_first();
		else if (unreported && deadline_left_ms(window_end) == 0)
			begin_window();
		else
			await_change(unreported ? window_end : NO_DEADLINE);
	}
	return unused;
}

static printf_like(2, 0) void submit(struct log_entry entry, const char *format, va_list args)
{
	const int saved = errno;
	char message[MAX_MESSAGE];

	(void)vsnprintf(message, sizeof message, format, args);
	entry.message = message;
	(void)pthread_mutex_lock(&lock);
	if (entry.announced || admit(&entry))
		enqueue(&entry);
	while (!started && !STAILQ_EMPTY(&queue))
		write_first();
	(void)pthread_mutex_unlock(&lock);
	errno = saved;
}

void log_event(int level, const char *event, const char *const *fields, const char *format, ...)
{
	va_list args;

	if (level > log_level)
		return;
	va_start(args, format);
	submit((struct log_entry){ level, event, fields }, format, args);
	va_end(args);
}

void log_announce(int level, const char *event, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	submit((struct log_entry){ level, event, .announced = true }, format, args);
	va_end(args);
}

uint64_t log_suppressed(void)
{
	uint64_t count;

	(void)pthread_mutex_lock(&lock);
	count = suppressed;
	(void)pthread_mutex_unlock(&lock);
	return count;
}

/* The variable alone proves nothing: a shell under systemd may have redirected the stream. */
static bool leads_to_journal(void)
{
	const char *stream = getenv("JOURNAL_STREAM");
	struct stat status;
	char own[48];

	if (!stream || fstat(STDERR_FILENO, &status) < 0)
		return false;
	(void)snprintf(own, sizeof own, "%ju:%ju", (uintmax_t)status.st_dev,
		       (uintmax_t)status.st_ino);
	return streq(stream, own);
}

static ssize_t take_stray(void *unused, const char *text, size_t size)
{
	const size_t skipped = size > 7 && memcmp(text, "cubby: ", 7) == 0 ? 7 : 0;

	(void)unused;
	if (size > 0)
		log_event(LOG_WARNING, "trouble", NULL, "%.*s",
			  (int)(size - skipped - (text[size - 1] == '\n')), text + skipped);
	return (ssize_t)size;
}

int log_start(struct error *err)
{
	FILE *strays = fopencookie(NULL, "w", (cookie_io_functions_t){ .write = take_stray });
	pthread_t writer;

	if (leads_to_journal())
		journal = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	if (!strays || (errno = pthread_create(&writer, NULL, keep_writing, NULL)))
		return fail(err, ERR_UNAVAILABLE, "cannot start the log: %m");
	started = true;
	(void)setvbuf(strays, NULL, _IOLBF, 0);
	stderr = strays;
	return 0;
}

void log_finish(void)
{
	const int64_t deadline = deadline_in(FINISH_MS);

	(void)pthread_mutex_lock(&lock);
	begin_window();
	while (queued_size > 0 && deadline_left_ms(deadline) > 0)
		await_change(deadline);
	(void)pthread_mutex_unlock(&lock);
}
