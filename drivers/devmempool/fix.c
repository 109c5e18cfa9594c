// SPDX-License-Identifier: GPL-2.0
/* Making a pool fixed: it takes one span like any block, and keeps that alone. */
#include <devmempool/l2.h>
#include <devmempool/ladder.h>
#include <devmempool/request.h>

/* Whether the stream has nothing but @len bytes, which this call is building with. */
static bool is_alone(const struct dmp_stream *stream, u64 len)
{
	return !stream->pool.settings.fixed && !stream->nr_blocks && stream->busy == 1 &&
	       stream->pool.occupied.now == len;
}

static int fix_stream(struct dmp_stream *stream, struct dmp_block *block)
{
	struct dmp_l1 *l1 = &stream->commons->l1;

	stream->fixture = dmp_span_new(block->span->start, block->span->len);
	if (!stream->fixture)
		return -ENOMEM;
	dmp_l2_recycle(stream, 0);
	WRITE_ONCE(stream->pool.settings.fixed, true);
	mutex_lock(&l1->lock);
	dmp_spanset_insert(&l1->fixtures, stream->fixture);
	mutex_unlock(&l1->lock);
	return 0;
}

/* With every stream's cache emptied, all that L1 has lent is in blocks. */
static int check_client(struct dmp_l1 *l1, u64 len)
{
	lockdep_assert_held(&l1->lock);
	if (l1->pool.settings.fixed || l1->holdings.tally.bytes != dmp_pool_idle(&l1->pool) + len)
		return -EBUSY;
	return 0;
}

static int fix_client(struct dmp_l1 *l1, u64 len)
{
	int err;

	mutex_lock(&l1->lock);
	err = check_client(l1, len) ?: dmp_l1_revoke_down_to(l1, 0);
	if (!err)
		WRITE_ONCE(l1->pool.settings.fixed, true);
	mutex_unlock(&l1->lock);
	return err;
}

static int take_and_fix(struct dmp_ladder *ladder, const struct dmp_need *need, u64 *start)
{
	struct dmp_stream *stream = ladder->stream;
	u64 len = need->shape.len;
	struct dmp_block *block;
	int err;

	if (!is_alone(stream, 0))
		return -EBUSY;
	do {
		block = dmp_ladder_take(ladder, need);
		err = PTR_ERR_OR_ZERO(block);
	} while (dmp_ladder_retry(ladder, &err));
	if (dmp_is_shortage(err))
		stream->pool.failures++;
	if (err)
		return err;
	*start = block->span->start;
	if (!is_alone(stream, len))
		err = -EBUSY;
	else if (stream == ladder->client->root)
		err = fix_client(&stream->commons->l1, len);
	else
		err = fix_stream(stream, block);
	dmp_block_discard(stream, block);
	return err;
}

/* Does DEVMEMPOOL_IOC_FIX. Call with no lock held. */
int dmp_fix(struct dmp_client *client, struct devmempool_fix *args)
{
	struct dmp_ladder ladder = { .client = client, .deadline = args->deadline, .label = "" };
	struct dmp_l1 *l1 = dmp_client_l1(client);
	struct dmp_need need = { .shape.site = &l1->site, .max_extents = 1 };
	u64 start;
	int err = 0;

	if (!args->length)
		return -EINVAL;
	if (!dmp_round_up(args->length, PAGE_SIZE, &need.shape.len))
		return -EOVERFLOW;
	need.shape.batch = need.shape.len;
	if (args->stream == DEVMEMPOOL_CLIENT_STREAM) {
		dmp_client_sweep(client);
		mutex_lock(&l1->lock);
		err = check_client(l1, 0);
		mutex_unlock(&l1->lock);
	}
	ladder.stream = err ? NULL : dmp_client_lock_settled(client, args->stream);
	if (!ladder.stream)
		return err ?: -ENOENT;
	need.shape.align = max_t(u64, ladder.stream->pool.settings.unit, PAGE_SIZE);

	dmp_ladder_begin(&ladder);
	err = take_and_fix(&ladder, &need, &start);
	dmp_ladder_end(&ladder);
	args->out_largest = ladder.largest;
	if (!err) {
		args->out_offset = dmp_memory_offset(&client->region->memory, start);
		args->out_length = need.shape.len;
	}
	return err;
}
