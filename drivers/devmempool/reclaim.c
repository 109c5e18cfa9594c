// SPDX-License-Identifier: GPL-2.0
/* Emptying caches: a few streams', the parts of some ranges, or everyone's. */
#include <devmempool/l2.h>
#include <devmempool/reclaim.h>

/* The most streams to visit before growing. Any others are visited only when memory is short. */
#define SIBLINGS	16

/* Moves what is idle or complete in some of the client's other streams to L1. */
void dmp_reclaim_siblings(struct dmp_client *client, const struct dmp_stream *self)
{
	u32 first = READ_ONCE(client->sweep_from) ?: 1, index = first;
	unsigned int left = SIBLINGS;

	/* Indices have no gaps. Stream 0 keeps nothing. */
	do {
		struct dmp_stream *stream = xa_load(&client->streams, index);

		index = stream ? index + 1 : 1;
		if (stream && stream != self && !dmp_stream_is_fixed(stream) &&
		    dmp_stream_lock_live(stream)) {
			dmp_l2_recycle(stream, 0);
			dmp_stream_unlock(stream);
		}
	} while (index != first && left--);
	WRITE_ONCE(client->sweep_from, index);
}

/* Likewise for every stream of the clients that hold a page of [start, end), and of no others. */
void dmp_reclaim_sweep_holders(struct dmp_region *region, u64 start, u64 end)
{
	struct dmp_client *client;

	dmp_for_each_client(client, region) {
		struct dmp_l1 *l1 = dmp_client_l1(client);
		const struct dmp_span *held;
		bool holds;

		mutex_lock(&l1->lock);
		held = dmp_spanset_from(&l1->holdings, start);
		holds = held && held->start < end;
		mutex_unlock(&l1->lock);
		if (holds)
			dmp_client_sweep(client);
	}
}

static int reclaim_ranges_of(struct dmp_l1 *l1, const struct dmp_spanset *ranges, bool revoke)
{
	const struct dmp_span *range;
	bool to_scrub;
	int err = 0;

	mutex_lock(&l1->lock);
	if (revoke && dmp_spanset_largest(&l1->pool.idle) >= PAGE_SIZE)
		dmp_spanset_for_each(range, ranges)
			err = err ?: dmp_l1_revoke_range(l1, round_down(range->start, PAGE_SIZE),
							 round_up(dmp_span_end(range), PAGE_SIZE));
	to_scrub = l1->revoked.tally.spans || l1->scrubbing;
	mutex_unlock(&l1->lock);
	if (to_scrub)
		dmp_spanset_for_each(range, ranges)
			err = err ?: dmp_l1_scrub(l1, round_down(range->start, PAGE_SIZE),
						  round_up(dmp_span_end(range), PAGE_SIZE));
	return err;
}

/**
 * dmp_reclaim_ranges() - bring to the region the pages of some ranges that are idle elsewhere
 * @self: the client that wants them, and keeps those that it has
 * @ranges: the ranges
 *
 * Others lose nothing more than that, so clients that have room settle down.
 *
 * Return: 0, -ENOMEM, or -EINTR after a fatal signal.
 */
int dmp_reclaim_ranges(struct dmp_client *self, const struct dmp_spanset *ranges)
{
	struct dmp_client *client;
	int err = 0;

	dmp_for_each_client(client, self->region)
		err = err ?: reclaim_ranges_of(dmp_client_l1(client), ranges, client != self);
	return err;
}

/* Brings to the region all but @keep of a client's idle bytes, and adds their count to @bytes. */
int dmp_reclaim_client(struct dmp_client *client, u64 keep, u64 *bytes)
{
	struct dmp_l1 *l1 = dmp_client_l1(client);
	u64 before;
	int err;

	dmp_client_sweep(client);
	mutex_lock(&l1->lock);
	before = l1->holdings.tally.bytes;
	err = dmp_l1_revoke_down_to(l1, keep);
	*bytes += before - l1->holdings.tally.bytes;
	mutex_unlock(&l1->lock);
	return err ?: dmp_l1_scrub_all(l1);
}

int dmp_reclaim_all(struct dmp_region *region)
{
	struct dmp_client *client;
	u64 bytes = 0;
	int err = 0;

	dmp_for_each_client(client, region)
		err = err ?: dmp_reclaim_client(client, 0, &bytes);
	return err;
}
