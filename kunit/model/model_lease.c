// SPDX-License-Identifier: GPL-2.0
/* The program's side of a lease: first fit, in holes that never merge. */
#include "model.h"

#define STATE_MASK	(BIT(DEVMEMPOOL_LEASE_STATE_BITS) - 1)
#define SERIALS		64

/* Fails if the entry is not in state @from, as when the module has taken it. */
static bool change_state(struct devmempool_lease_entry *entry, u32 from, u32 to)
{
	u32 old = READ_ONCE(entry->state), count = old & ~STATE_MASK;

	if (to == DEVMEMPOOL_LEASE_LIVE)
		count += STATE_MASK + 1;
	return (old & STATE_MASK) == from && cmpxchg(&entry->state, old, count | to) == old;
}

/* With no room for it, the memory just stays unused until the lease ends. */
static void add_hole(struct model_lease *lease, struct model_range range)
{
	struct model_range *hole, *least = lease->holes;

	for_each_in(hole, lease->holes)
		if (hole->len < least->len)
			least = hole;
	if (range.len > least->len)
		*least = range;
}

static void vacate(struct model_stream *stream, const struct devmempool_lease_entry *entry)
{
	struct model_range range = { entry->address, round_up(entry->length, stream->lease.unit) };

	stream->page->leased_occupied -= range.len;
	add_hole(&stream->lease, range);
}

/* Takes in the frees that are complete. Returns a vacant entry, or NULL. */
static struct devmempool_lease_entry *find_vacant(struct model_stream *stream)
{
	struct devmempool_lease_entry *entry, *vacant = NULL;

	for_each_of(entry, stream->lease.table, stream->lease.nr_entries) {
		if (entry->stamp <= stream->completed &&
		    change_state(entry, DEVMEMPOOL_LEASE_PENDING, DEVMEMPOOL_LEASE_VACANT))
			vacate(stream, entry);
		if ((READ_ONCE(entry->state) & STATE_MASK) == DEVMEMPOOL_LEASE_VACANT)
			vacant = entry;
	}
	return vacant;
}

static struct model_range *find_hole(struct model_lease *lease, u64 length)
{
	struct model_range *hole;

	for_each_in(hole, lease->holes)
		if (hole->len >= length)
			return hole;
	return NULL;
}

/* Starts a lease or adds to it, with room for @length, and gives back some of its holes. */
static void ask(struct model *model, struct model_stream *stream, u64 length, bool anew)
{
	struct devmempool_lease args = { .stream = stream->id, .length = length, .serials = SERIALS };
	struct model_lease *lease = &stream->lease;
	struct devmempool_lease_range *range;
	struct kunit *test = model->test;
	struct model_range *hole;
	int err;

	if (anew) {
		*lease = (struct model_lease){ .table = lease->table };
		args.flags = DEVMEMPOOL_LEASE_NEW;
		args.entries = MODEL_ENTRIES;
	}
	for_each_with(hole, lease->holes, len) {
		if (args.returned == DEVMEMPOOL_LEASE_RANGES || !one_in(&model->random, 3))
			continue;
		args.ranges[args.returned].address = hole->start;
		args.ranges[args.returned++].length = hole->len;
		hole->len = 0;
	}
	model_tempt_fate(model);
	err = CALL(model, stream->client, LEASE, &args);
	if (model_was_starved(model, err))
		args.out_entries = 0;
	else
		CHECK_EQ(err, 0);
	lease->nr_entries = args.out_entries;
	if (!lease->nr_entries)
		return;
	CHECK(!stream->unordered && lease->nr_entries <= MODEL_ENTRIES);
	CHECK_EQ(args.out_unit, stream->unit);
	if (!lease->table)
		lease->table = caller_pin_page(test, stream->client->file, args.out_table_offset);
	lease->unit = args.out_unit;
	lease->serial = args.out_serial;
	lease->serials = SERIALS;
	for_each_of(range, args.ranges, args.out_lent) {
		u64 start = round_up(range->address, lease->unit);
		u64 end = round_down(range->address + range->length, lease->unit);

		CHECK_EQ(model_address(model, range->out_offset) ?: range->address, range->address);
		add_hole(lease, (struct model_range){ start, model_less(end, start) });
	}
}

/* Returns false if the lease has no room, or has ended. */
static bool place(struct model *model, struct model_stream *stream, u64 length)
{
	struct devmempool_lease_entry *entry = find_vacant(stream);
	struct model_request *request = model_plain_request(&model->request, stream, length, 0);
	struct devmempool_stream_page *page = stream->page;
	struct model_lease *lease = &stream->lease;
	struct model_range *hole = find_hole(lease, length);
	u64 len = round_up(length, stream->unit);

	if (!entry || !hole || !lease->serials)
		return false;
	lease->serials--;
	entry->handle = lease->serial++ << DEVMEMPOOL_HANDLE_SLOT_BITS | entry->slot;
	entry->address = hole->start;
	entry->length = length;
	if (!change_state(entry, DEVMEMPOOL_LEASE_VACANT, DEVMEMPOOL_LEASE_LIVE))
		return false;
	lease->handles[entry - lease->table] = entry->handle;
	hole->start += len;
	hole->len -= len;
	page->leased_requested += length;
	page->leased_occupied += len;
	page->leased_peak_requested = max(page->leased_peak_requested, page->leased_requested);
	page->leased_peak_occupied = max(page->leased_peak_occupied, page->leased_occupied);

	request->out[0] = (struct devmempool_block){
		.handle = entry->handle, .address = entry->address, .length = len, .extents = 1,
	};
	model_enter(model, request, 0);
	model->seen->leased++;
	return true;
}

/* A live block that the model placed in the stream's lease, or NULL. */
static struct model_block *random_leased_block(struct model *model, struct model_stream *stream)
{
	unsigned int first = random_below(&model->random, MODEL_ENTRIES), i;
	struct model_block *block = NULL;

	for (i = 0; i < MODEL_ENTRIES && !block; i++)
		block = model_find_block(model, stream->client,
					 stream->lease.handles[(first + i) % MODEL_ENTRIES]);
	return block;
}

static void alloc_one(struct model *model, struct model_stream *stream)
{
	u64 length = 1 + model_random_length(model) / (one_in(&model->random, 4) ? 1 : 8);

	if (!model_has_headroom(model) || place(model, stream, length))
		return;
	ask(model, stream, length, !find_vacant(stream) || one_in(&model->random, 16));
	place(model, stream, length);
}

/* A burst of work, since a neighbour's shortage or a report may soon end the lease. */
void model_use_lease(struct model *model, struct model_stream *stream)
{
	unsigned int count = random_size(&model->random, 16);
	struct model_block *block;

	while (count-- && stream->page) {
		if (one_in(&model->random, 3))
			model_submit(model, stream);
		else if (one_in(&model->random, 4))
			model_complete(model, stream);
		model_retire(model);
		block = one_in(&model->random, 2) ? random_leased_block(model, stream) : NULL;
		if (block)
			model_free_by_page(model, block);
		else
			alloc_one(model, stream);
	}
}

/* Returns false if the block is not in a lease, or the module has taken it. */
bool model_free_in_lease(struct model *model, struct model_block *block, u64 point)
{
	struct model_stream *stream = block->stream;
	struct model_lease *lease = &stream->lease;
	bool complete = point <= stream->completed;
	struct devmempool_lease_entry *entry;
	unsigned int i;

	for (i = 0; i < lease->nr_entries && lease->handles[i] != block->handle; i++)
		;
	if (i == lease->nr_entries)
		return false;
	lease->handles[i] = 0;
	entry = &lease->table[i];
	entry->stamp = point;
	if (!change_state(entry, DEVMEMPOOL_LEASE_LIVE,
			  complete ? DEVMEMPOOL_LEASE_VACANT : DEVMEMPOOL_LEASE_PENDING)) {
		model->seen->taken_from_lease++;
		return false;
	}
	stream->page->leased_requested -= entry->length;
	if (complete)
		vacate(stream, entry);
	model->seen->freed_in_lease++;
	return true;
}
