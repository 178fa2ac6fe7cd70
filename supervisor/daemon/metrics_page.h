/* One scrape, in Prometheus's text format. Its series may be added in any order. */
#pragma once

#include "supervisor/daemon/client.h"

#include <stdio.h>

#define METRICS_FAMILIES 48

struct metrics_page {
	struct metrics_family {
		FILE *out;
		char *text;
		size_t size;
	} families[METRICS_FAMILIES];
	bool failed;
};

void metrics_page_done(struct metrics_page *page);
#define auto_metrics_page __attribute__((cleanup(metrics_page_done)))

/*
 * `name` is that of a family in metrics_page.c, with its suffix if that is a histogram. The format
 * gives the labels. Their values are names that the policy's rules allow, so none needs escaping.
 */
void metrics_add(struct metrics_page *page, const char *name, double value, const char *format, ...)
	printf_like(4, 5);
void metrics_add_plain(struct metrics_page *page, const char *name, double value);

int metrics_send(struct call *call, struct metrics_page *page, struct error *err) must_check;

/* metrics_host.c: the series that belong to no tenant. */
void metrics_add_host(struct metrics_page *page, const Policy *policy);
