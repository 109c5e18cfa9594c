// SPDX-License-Identifier: GPL-2.0
/* Range entries for the extents of blocks, and for the pages of clients. */
#include <devmempool/ranges.h>

/* Whether a record, whose stream is locked, is one that reports show. */
bool dmp_record_is_block(const struct dmp_block *block)
{
	return block->state != DMP_BLOCK_BUILDING;
}

static enum devmempool_state state_of(const struct dmp_block *block)
{
	enum devmempool_state aside = READ_ONCE(block->stream->commons->l1.aside);

	if (aside)
		return aside;
	if (block->state == DMP_BLOCK_LIVE)
		return DEVMEMPOOL_STATE_LIVE;
	return block->state == DMP_BLOCK_EXPORTED ? DEVMEMPOOL_STATE_EXPORTED :
						    DEVMEMPOOL_STATE_PENDING;
}

/* Describes one extent of a block whose stream is locked. */
void dmp_block_range(const struct dmp_block *block, u32 index, struct devmempool_range_entry *entry)
{
	const struct dmp_stream *stream = block->stream;
	struct devmempool_extent extent = dmp_block_extent(block, &stream->region->memory, index);

	lockdep_assert_held(&stream->lock);
	*entry = (struct devmempool_range_entry){
		.address = extent.address,
		.length = extent.length,
		.offset = extent.offset,
		.handle = block->handle,
		.state = state_of(block),
		.kind = block->kind,
		.stream = dmp_stream_id(stream),
		.session = block->detail ? dmp_member_session(&block->detail->member) : 0,
	};
	strscpy(entry->label, dmp_block_label(block), sizeof(entry->label));
}

static void prefer_lower(struct devmempool_range_entry *entry, const struct dmp_span *span,
			 u64 address, enum devmempool_state state)
{
	u64 start;

	if (!span || dmp_span_end(span) <= address)
		return;
	start = max(span->start, address);
	if (entry->length && start > entry->address) {
		/* Only a fixture begins inside another run, which then stops short of it. */
		entry->length = min(entry->length, start - entry->address);
		return;
	}
	entry->address = start;
	entry->length = dmp_span_end(span) - start;
	entry->state = state;
}

/* Describes the first run of pages from @address up that is charged to a client, if any. */
bool dmp_client_range(struct dmp_client *client, u64 address, struct devmempool_range_entry *entry)
{
	struct dmp_l1 *l1 = dmp_client_l1(client);
	enum devmempool_state state;

	*entry = (struct devmempool_range_entry){};
	mutex_lock(&l1->lock);
	state = l1->pool.settings.fixed ? DEVMEMPOOL_STATE_FIXED : DEVMEMPOOL_STATE_CACHED;
	prefer_lower(entry, dmp_spanset_from(&l1->holdings, address), address, l1->aside ?: state);
	prefer_lower(entry, dmp_spanset_from(&l1->fixtures, address), address,
		     l1->aside ?: DEVMEMPOOL_STATE_FIXED);
	prefer_lower(entry, dmp_spanset_from(&l1->revoked, address), address,
		     DEVMEMPOOL_STATE_SCRUBBING);
	prefer_lower(entry, l1->scrubbing, address, DEVMEMPOOL_STATE_SCRUBBING);
	prefer_lower(entry, dmp_spanset_from(&l1->pinned, address), address,
		     DEVMEMPOOL_STATE_PINNED);
	mutex_unlock(&l1->lock);
	if (entry->length)
		entry->offset = dmp_memory_offset(&client->region->memory, entry->address);
	return entry->length;
}
