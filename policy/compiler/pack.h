/*
 * The compiled file's bytes, laid out as policy/file.h says. Its data ends, after the blank
 * volumes' blocks, with the text that it was compiled from: that tells which edits are unapplied.
 */
#pragma once

#include "policy/compiler/source.h"
#include "policy/file.h"

/*
 * Adds this version's filters, nftables batches and blank volumes to the policy, and the daemon's
 * uid. The result is in the arena.
 */
int pack_policy(const Policy *policy, const struct source *source, ProtobufCBinaryData *ret,
		struct error *err) must_check;

/* Reads the text back, into source->text and source->size. */
int pack_read_source(const struct policy_file *file, struct source *source, struct error *err)
	must_check;
