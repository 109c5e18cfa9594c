/* SPDX-License-Identifier: GPL-2.0 */
/* From a request for blocks to the memory that each needs. */
#ifndef _DEVMEMPOOL_REQUEST_H
#define _DEVMEMPOOL_REQUEST_H

#include <devmempool/alloc.h>
#include <devmempool/survey.h>

#define DMP_ALLOC_FLAGS	(DEVMEMPOOL_ALLOC_ZERO | DEVMEMPOOL_ALLOC_DEVICE_ONLY | \
			 DEVMEMPOOL_ALLOC_SCATTER | DEVMEMPOOL_ALLOC_EXPORTABLE)

/**
 * struct dmp_layout - how the blocks of one request are laid out
 * @need: what each needs, but for the lengths
 * @step: a length, or a slot of one, is rounded up to a multiple of this
 * @slots: how many slots a block has; 1 unless it is windowed
 * @total: the rounded lengths, added up; U64_MAX if that overflows
 */
struct dmp_layout {
	struct dmp_need need;
	u64 step;
	u32 slots;
	u64 total;
};

/* Rounds up to a multiple of any @step. Returns false if that overflows. */
static inline bool dmp_round_up(u64 len, u64 step, u64 *rounded)
{
	u64 rest = len & (step - 1);

	if (unlikely(step & (step - 1)))
		div64_u64_rem(len, step, &rest);
	return !check_add_overflow(len, rest ? step - rest : 0, rounded);
}

/* The bytes of a block's own CPU range, in whole granules like its length; or 0. */
static inline u64 dmp_detail_reach(const struct dmp_detail *detail)
{
	u64 len = 0;

	if (detail->reserve)
		dmp_round_up(detail->reserve, detail->granule, &len);
	return len;
}

static inline u64 dmp_request_length(const struct dmp_request *request, u32 index)
{
	return request->lengths ? request->lengths[index] : request->args.length;
}

/* The bytes that back a block of @length, or false if they overflow. */
static inline bool dmp_layout_len(const struct dmp_layout *layout, u64 length, u64 *len)
{
	return dmp_round_up(length, layout->step, len) &&
	       !check_mul_overflow(*len, (u64)layout->slots, len);
}

int dmp_request_lay_out(const struct dmp_request *request, const struct dmp_stream *stream,
			struct dmp_layout *layout);

#endif /* _DEVMEMPOOL_REQUEST_H */
