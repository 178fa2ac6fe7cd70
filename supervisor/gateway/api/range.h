/* The Range header. */
#pragma once

#include "common/base.h"

struct range {
	bool asked;  /* Otherwise it is the whole file. */
	bool suffix; /* The last `length` bytes. */
	uint64_t offset, length;
};

/* As RFC 9110 allows, anything but one range of bytes is passed over. The header may be NULL. */
struct range range_parse(const char *header);

/* Makes it a part of a file of this size. Returns false if it asks for none of that. */
bool range_fit(struct range *range, uint64_t size);
