// SPDX-License-Identifier: MIT
/* How much memory a stream's L2, or the client's L1, takes and keeps. */
#include "internal.h"

SAME(1 << DMP_SETTING_UNIT, DEVMEMPOOL_SET_UNIT);
SAME(1 << DMP_SETTING_LIMIT, DEVMEMPOOL_SET_LIMIT);
SAME(1 << DMP_SETTING_KEEP_IDLE, DEVMEMPOOL_SET_KEEP_IDLE);
SAME(1 << DMP_SETTING_LAYER_SPANS, DEVMEMPOOL_SET_LAYER_SPANS);
SAME(1 << DMP_SETTING_DIRECT_FROM, DEVMEMPOOL_SET_DIRECT_FROM);

static int configure(struct dmp_stream *stream, unsigned int setting, bool set, uint64_t *value)
{
	struct devmempool_configure arg = { .size = sizeof(arg), .stream = stream->id };
	__u64 *fields[] = {
		[DMP_SETTING_UNIT] = &arg.unit,
		[DMP_SETTING_LIMIT] = &arg.limit,
		[DMP_SETTING_KEEP_IDLE] = &arg.keep_idle,
		[DMP_SETTING_LAYER_SPANS] = &arg.layer_spans,
		[DMP_SETTING_DIRECT_FROM] = &arg.direct_from,
	};
	int err;

	if (setting >= sizeof(fields) / sizeof(*fields))
		return dmpi_fail(EOPNOTSUPP, "there is no setting %u", setting);
	if (set) {
		arg.flags = 1U << setting;
		*fields[setting] = *value;
	}
	err = call(stream->pool, DEVMEMPOOL_IOC_CONFIGURE, &arg);
	if (err == -EINVAL && set && setting == DMP_SETTING_UNIT)
		return dmpi_fail(EINVAL, "a unit is a power of two from %u bytes to 1 GiB, not %s",
				 stream->pool->info.out_min_unit, SIZE_TEXT(*value));
	if (err)
		return dmpi_fail_call(err, "cannot %s setting %u", set ? "change" : "read",
				      setting);
	*value = *fields[setting];
	return 0;
}

int dmp_set_setting(struct dmp_stream *stream, unsigned int setting, uint64_t value)
{
	return check_stream(stream) ?: configure(stream, setting, true, &value);
}

int dmp_get_setting(struct dmp_stream *stream, unsigned int setting, uint64_t *value)
{
	return check_stream(stream) ?: check_given(value, "result") ?:
	       configure(stream, setting, false, value);
}

int dmp_fix(struct dmp_stream *stream, uint64_t size, uint64_t deadline)
{
	struct devmempool_fix arg = { .size = sizeof(arg), .length = size, .deadline = deadline };
	struct dmp_pool *pool;
	int err = check_stream(stream);

	if (err)
		return err;
	pool = stream->pool;
	arg.stream = stream->id;
	err = call_until(pool, DEVMEMPOOL_IOC_FIX, &arg, deadline);
	if (err == -EBUSY)
		return dmpi_fail(EBUSY, "cannot fix a pool that has blocks, or is fixed already");
	if (err)
		return dmpi_fail_shortage(err, arg.out_largest, "cannot fix the pool at %s",
					  SIZE_TEXT(size));
	/* It is fixed for good, so a page that cannot be had now is left to its first touch. */
	if (pool->base)
		dmpi_fault_in(pool, pool->base + arg.out_offset, arg.out_length);
	return 0;
}

int64_t dmp_recycle(struct dmp_stream *stream, uint64_t keep)
{
	struct devmempool_recycle arg = { .size = sizeof(arg), .keep = keep };
	int err = check_stream(stream);

	if (err)
		return err;
	arg.stream = stream->id;
	err = call(stream->pool, DEVMEMPOOL_IOC_RECYCLE, &arg);
	if (err)
		return dmpi_fail_call(err, "cannot recycle");
	return arg.out_bytes;
}
