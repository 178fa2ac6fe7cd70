/* `cubby top`: top_measure.c asks cubbyd, top_show.c prints, and top.c has the terminal. */
#pragma once

#include "supervisor/cli/calls/remote.h"

#include <stdio.h>

struct top_row {
	const Sandbox *sandbox;
	Usage usage;
	bool measured, rated; /* Rates take two measurements. */
	double cpu_percent, sent_per_second, received_per_second;
};

struct top_sample {
	Answer **answers; /* Which the rows point into. */
	struct top_row *rows;
	size_t n_answers, count;
};

enum top_order { TOP_CPU, TOP_MEMORY, TOP_DISK, TOP_NETWORK, TOP_ORDERS };
extern const char *const top_order_names[TOP_ORDERS];

struct top_layout {
	enum top_order order;
	bool reversed, with_tenant;
	size_t rows, columns; /* The room for the table. SIZE_MAX for no limit. */
};

/* Returns once the descriptor is readable or the deadline has passed: false to give up. */
typedef bool top_waiter(int fd, int64_t deadline);

/* Replaces the sample with the next, or fails and leaves it. The waiter may print it meanwhile. */
int top_measure(struct top_sample *sample, const struct arguments *arguments, top_waiter *wait,
		struct error *err) must_check;
void top_sample_done(struct top_sample *sample);

void top_sort(struct top_sample *sample, const struct top_layout *layout);
void top_print_summary(FILE *out, const struct top_sample *sample);

/* It leaves out the columns that matter least, if that makes it fit. */
int top_print_table(FILE *out, const struct top_sample *sample, const struct top_layout *layout,
		    struct error *err) must_check;
void top_print_json(FILE *out, const struct top_sample *sample);
