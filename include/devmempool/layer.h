/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Layers file spans by length. There are two layers to each doubling, a bitmap
 * says which have spans, and within one a tree orders them by length and then
 * by address. So the first span at or after a length is the exact best fit.
 */
#ifndef _DEVMEMPOOL_LAYER_H
#define _DEVMEMPOOL_LAYER_H

#include <linux/bitops.h>
#include <linux/minmax.h>

#include <devmempool/span.h>

#define DMP_LAYERS		64
/* Layer 0 has every span shorter than this power of two. */
#define DMP_LAYER_FIRST_ORDER	9

/**
 * struct dmp_tally - a count of spans
 * @spans: how many
 * @bytes: their lengths, added up
 */
struct dmp_tally {
	u64 spans;
	u64 bytes;
};

/**
 * struct dmp_layers - spans filed by length
 * @filled: bit n is set if layer n has a span
 * @layer: the layers
 * @layer.spans: one layer's tree
 * @layer.tally: what is in it
 */
struct dmp_layers {
	u64 filled;
	struct {
		struct rb_root spans;
		struct dmp_tally tally;
	} layer[DMP_LAYERS];
};

static inline void dmp_tally_add(struct dmp_tally *tally, u64 len)
{
	tally->spans++;
	tally->bytes += len;
}

static inline void dmp_tally_sub(struct dmp_tally *tally, u64 len)
{
	tally->spans--;
	tally->bytes -= len;
}

static inline unsigned int dmp_layer_of(u64 len)
{
	unsigned int order, index;

	if (len < BIT_ULL(DMP_LAYER_FIRST_ORDER))
		return 0;
	order = fls64(len) - 1;
	index = 1 + 2 * (order - DMP_LAYER_FIRST_ORDER) + ((len >> (order - 1)) & 1);
	return min_t(unsigned int, index, DMP_LAYERS - 1);
}

u64 dmp_layer_min_len(unsigned int index);
void dmp_layers_file(struct dmp_layers *layers, struct dmp_span *span);
void dmp_layers_unfile(struct dmp_layers *layers, struct dmp_span *span);
struct dmp_span *dmp_layers_at_least(const struct dmp_layers *layers, u64 len);
struct dmp_span *dmp_layers_next(const struct dmp_layers *layers, const struct dmp_span *span);
struct dmp_span *dmp_layers_prev(const struct dmp_layers *layers, const struct dmp_span *span);
struct dmp_span *dmp_layers_largest(const struct dmp_layers *layers);

#endif /* _DEVMEMPOOL_LAYER_H */
