// SPDX-License-Identifier: MIT
/* Checks the allocator from outside: no overlap, no early reuse, no change of contents. */
#include <search.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "cli/library.h"
#include "cli/message.h"
#include "replay/system_calls.h"
#include "replay/verify.h"

#define SAMPLES		8	/* the two ends, and some between */
#define SAMPLE_BYTES	8

/* After a free with a point, a claim stays in the tree until another block takes its place. */
struct claim {
	u64 start;
	u64 end;
	struct origin origin;
	u64 seed;		/* of the block's pattern */
	struct claim *next;	/* of a live block */
	const u64 *completed;	/* of the stream that freed it; NULL while it is live */
	u64 point;
};

static __printf(2, 3) const char *fault(struct verifier *verifier, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(verifier->fault, sizeof(verifier->fault), format, arguments);
	va_end(arguments);
	return verifier->fault;
}

/* Claims in the tree never overlap, so this orders them, and finds any that a new one overlaps. */
static int by_address(const void *left, const void *right)
{
	const struct claim *a = left, *b = right;

	return a->end <= b->start ? -1 : a->start >= b->end;
}

static struct claim *insert(struct verifier *verifier, struct claim value)
{
	struct claim *claim = must_calloc(1, sizeof(*claim));

	*claim = value;
	if (!tsearch(claim, &verifier->tree, by_address))
		die(EXIT_REFUSED, "out of memory");
	return claim;
}

static void drop(struct verifier *verifier, struct claim *claim)
{
	tdelete(claim, &verifier->tree, by_address);
	free(claim);
}

/* Takes @new's addresses from a freed claim. What is left of that may still be pending. */
static void cut(struct verifier *verifier, struct claim *old, const struct claim *new)
{
	struct claim before = *old, after = *old;

	drop(verifier, old);
	if (*before.completed >= before.point)
		return;
	before.end = new->start;
	after.start = new->end;
	if (before.start < before.end)
		insert(verifier, before);
	if (after.start < after.end)
		insert(verifier, after);
}

static const char *make_room(struct verifier *verifier, const struct claim *new,
			     const u64 *device_only_on)
{
	struct claim **found;

	while ((found = tfind(new, &verifier->tree, by_address))) {
		struct claim *old = *found;

		if (!old->completed ||
		    (*old->completed < old->point && old->completed != device_only_on))
			return fault(verifier,
				     "0x%llx-0x%llx overlaps the block of %s %u of %.200s, %s",
				     new->start, new->end - 1, old->origin.trace->place,
				     old->origin.line, old->origin.trace->name,
				     old->completed ? "whose point is not complete" :
						      "which is live");
		cut(verifier, old, new);
	}
	return NULL;
}

/* Writes the pattern, or checks it. Returns the first offset that differs, or else the size. */
static u64 visit_pattern(const struct dmp_block *block, u64 seed, bool write)
{
	u64 length = min_u64(SAMPLE_BYTES, block->size), last = block->size - length;
	volatile unsigned char *bytes = block->cpu;

	for (int sample = 0; bytes && sample < SAMPLES; sample++) {
		u64 start = sample < 2 ? sample * last : scramble(seed + sample) % (last + 1);

		for (u64 at = start; at < start + length; at++) {
			/* By offset, as samples may overlap; never 0, as zeroing must show. */
			unsigned char value = scramble(seed ^ at) | 1;

			if (write)
				bytes[at] = value;
			else if (bytes[at] != value)
				return at;
		}
	}
	return block->size;
}

static struct dmp_extent *extents_of(const struct dmp_block *block)
{
	struct dmp_extent *extents = must_calloc(block->extents, sizeof(*extents));
	u64 calls = system_calls;

	if (block->extents <= 1)
		*extents = (struct dmp_extent){ .dev = block->dev, .length = block->length };
	else
		must_succeed(dmp_get_extents(block, extents, block->extents) >= 0);
	/* Asking is no part of the trace's cost. */
	system_calls = calls;
	return extents;
}

const char *verify_allocation(struct verifier *verifier, const struct dmp_block *block,
			      struct origin origin, const u64 *device_only_on,
			      struct claim **claims)
{
	struct claim claim = { .origin = origin, .seed = scramble(++verifier->blocks) };
	struct dmp_extent *extents = extents_of(block);
	const char *problem = NULL;
	u64 total = 0;

	*claims = NULL;
	for (u32 i = 0; i < block->extents && !problem; i++) {
		claim.start = extents[i].dev;
		claim.end = extents[i].dev + extents[i].length;
		claim.next = *claims;
		total += extents[i].length;
		problem = claim.end > claim.start ? make_room(verifier, &claim, device_only_on) :
						    fault(verifier, "an extent is empty");
		if (!problem)
			*claims = insert(verifier, claim);
	}
	free(extents);
	if (!problem && total < block->size)
		problem =
			fault(verifier, "%llu bytes back a block of %llu", total, (u64)block->size);
	if (!problem)
		visit_pattern(block, claim.seed, true);
	return problem;
}

const char *verify_free(struct verifier *verifier, const struct dmp_block *block,
			struct claim **claims, const u64 *completed, u64 point)
{
	u64 changed = *claims ? visit_pattern(block, (*claims)->seed, false) : block->size;

	while (*claims) {
		struct claim *claim = *claims;

		*claims = claim->next;
		claim->completed = completed;
		claim->point = point;
		if (*completed >= point)
			drop(verifier, claim);
	}
	if (changed == block->size)
		return NULL;
	return fault(verifier, "byte %llu of the block changed while it was live", changed);
}

void verifier_release(struct verifier *verifier)
{
	tdestroy(verifier->tree, free);
	verifier->tree = NULL;
}
