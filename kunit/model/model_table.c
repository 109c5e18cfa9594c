// SPDX-License-Identifier: GPL-2.0
/* The model's own library keeps a lease's nodes: one page of them, searched from the first. */
#include "model.h"

#define NODES		40
#define NOTES		12
#define HOLE		1

static_assert((NODES + 2 * NOTES) * sizeof(struct devmempool_node) <= PAGE_SIZE);

#define for_each_lease_node(node, lease) \
	for_each_of(node, (lease)->nodes, (lease)->nodes ? NODES : 0)

static bool is_hole(const struct devmempool_node *node)
{
	return node->tag == HOLE && !READ_ONCE(node->taken);
}

static bool is_pending(const struct devmempool_node *node)
{
	return node->tag > HOLE && !(node->tag & DEVMEMPOOL_LEASED_HANDLE) && !READ_ONCE(node->taken);
}

static u32 link_to(const struct model_lease *lease, const void *part)
{
	return lease->nodes_link + (part - (void *)lease->nodes);
}

bool model_lease_is_closed(const struct model_lease *lease)
{
	return READ_ONCE(lease->head->attention);
}

/* The node of the live block that has @handle, even if the module has taken it; or NULL. */
struct devmempool_node *model_find_node(const struct model_lease *lease, u64 handle)
{
	struct devmempool_node *node;

	for_each_lease_node(node, lease)
		if (node->tag == handle && handle & DEVMEMPOOL_LEASED_HANDLE)
			return node;
	return NULL;
}

struct devmempool_note *model_note_of(const struct model_lease *lease,
				      const struct devmempool_node *node)
{
	return node->note ? (void *)lease->nodes + (node->note - lease->nodes_link) : NULL;
}

/* Gives a node that is about to be a block an empty note. Returns NULL if all are in use. */
struct devmempool_note *model_add_note(struct model_lease *lease, struct devmempool_node *block)
{
	struct devmempool_note *note;
	struct devmempool_node *node;

	for_each_of(note, (struct devmempool_note *)&lease->nodes[NODES], NOTES) {
		bool used = false;

		for_each_lease_node(node, lease)
			used |= node->tag > HOLE && model_note_of(lease, node) == note;
		if (used)
			continue;
		WRITE_ONCE(lease->head->has_notes, 1);
		*note = (struct devmempool_note){ .references = 1 };
		block->note = link_to(lease, note);
		return note;
	}
	return NULL;
}

u64 model_new_handle(struct model_lease *lease, const struct devmempool_node *node)
{
	static u64 serial;
	u32 index = (u32)(lease->head_offset + link_to(lease, node)) / sizeof(*node);

	return DEVMEMPOOL_LEASED_HANDLE | ++serial << DEVMEMPOOL_HANDLE_SLOT_BITS |
	       (DEVMEMPOOL_FIRST_LEASED_SLOT + index);
}

/* Makes a spare node a hole over part of @like. Returns NULL with none, or if the lease has closed. */
static struct devmempool_node *new_hole(struct model_lease *lease, const struct devmempool_node *like,
					u64 start, u64 end)
{
	struct devmempool_node *node;

	for_each_lease_node(node, lease) {
		if (node->tag || READ_ONCE(node->taken) || model_lease_is_closed(lease))
			continue;
		node->start = start;
		node->end = end;
		node->to_offset = like->to_offset;
		model_set_tag(node, HOLE);
		return node;
	}
	return NULL;
}

static struct devmempool_node *hole_above(struct model_lease *lease, struct devmempool_node *below)
{
	struct devmempool_node *node;

	for_each_lease_node(node, lease)
		if (is_hole(node) && node->start == below->end && node->to_offset == below->to_offset)
			return node;
	return NULL;
}

/* Merges all holes that touch. With @may_stop, the call may stop while two of them overlap. */
void model_merge_holes(struct model *model, struct model_stream *stream, bool may_stop)
{
	struct devmempool_node *node, *above;

	for_each_lease_node(node, &stream->lease) {
		while (is_hole(node) && (above = hole_above(&stream->lease, node))) {
			WRITE_ONCE(node->end, above->end);
			if (may_stop)
				model_may_stop(model, stream, NULL);
			model_set_tag(above, 0);
		}
	}
}

/* Makes a hole of a block, and leaves merging to the caller. */
void model_vacate(struct devmempool_node *node)
{
	model_set_tag(node, HOLE);
}

static struct model_stamp stamp_of(const struct model_stream *stream,
				   const struct devmempool_node *node)
{
	return (struct model_stamp){
		node->stamp & ~DEVMEMPOOL_AND_EARLIER,
		stream->unordered && !(node->stamp & DEVMEMPOOL_AND_EARLIER),
	};
}

static bool waits(const struct model_stream *stream, const struct devmempool_node *node)
{
	const struct devmempool_note *note = model_note_of(&stream->lease, node);
	const struct model_stream *user;

	model_for_each_stream(user, stream->client)
		if (note && note->user && note->user == user->id && note->user_point > user->completed)
			return true;
	return !model_has_passed(stream, stamp_of(stream, node));
}

/* Makes holes of the pending blocks that wait no more. */
void model_retire_nodes(struct model *model, struct model_stream *stream)
{
	struct devmempool_node *node;

	for_each_lease_node(node, &stream->lease) {
		if (!is_pending(node) || waits(stream, node))
			continue;
		stream->lease.head->occupied -= node->end - node->start;
		model_vacate(node);
	}
	model_merge_holes(model, stream, true);
}

/* A hole of just @len bytes, cut from either end of the first that has room; or NULL. */
struct devmempool_node *model_cut_hole(struct model *model, struct model_stream *stream, u64 len,
				       u64 align)
{
	bool from_top = one_in(&model->random, 2);
	struct devmempool_node *hole, *node;

	for_each_lease_node(hole, &stream->lease) {
		u64 start = from_top ? hole->end - len : hole->start;

		if (!is_hole(hole) || hole->end - hole->start < len || !IS_ALIGNED(start, align))
			continue;
		if (hole->end - hole->start == len)
			return hole;
		node = new_hole(&stream->lease, hole, start, start + len);
		if (!node)
			return NULL;
		model_may_stop(model, stream, NULL);
		if (from_top)
			WRITE_ONCE(hole->end, start);
		else
			WRITE_ONCE(hole->start, start + len);
		return node;
	}
	return NULL;
}

static void forget_taken(struct model_lease *lease)
{
	struct devmempool_node *node;

	for_each_lease_node(node, lease) {
		u8 taken = READ_ONCE(node->taken);

		if (taken != DEVMEMPOOL_TAKEN_MEMORY && taken != DEVMEMPOOL_TAKEN_ENDED)
			continue;
		if (taken == DEVMEMPOOL_TAKEN_MEMORY && node->tag != HOLE)
			lease->head->occupied -= node->end - node->start;
		model_set_tag(node, 0);
		WRITE_ONCE(node->taken, 0);
	}
}

/* Now and then leaves an offer where it is, from where the module must take it back. */
static void take_offers(struct model *model, struct model_stream *stream, u32 count)
{
	struct model_lease *lease = &stream->lease;
	struct kunit *test = model->test;
	struct devmempool_node *offer;

	CHECK(count <= DEVMEMPOOL_LEASE_OFFERS);
	for_each_of(offer, lease->head->offers, count) {
		CHECK(offer->start < offer->end && IS_ALIGNED(offer->start | offer->end, stream->unit));
		CHECK_EQ(model_address(model, offer->start + offer->to_offset) ?: offer->start,
			 offer->start);
		if (!one_in(&model->random, 16) && new_hole(lease, offer, offer->start, offer->end))
			model_set_tag(offer, 0);
	}
	model_merge_holes(model, stream, false);
}

static void *pin_table_page(struct model *model, struct model_stream *stream, u32 offset)
{
	return caller_pin_page(model->test, stream->client->file, DEVMEMPOOL_TABLE_OFFSET + offset);
}

/* Calls LEASE, with the lock if there is one, and gives back some holes. Whether it is open. */
noinline_for_stack bool model_ask(struct model *model, struct model_stream *stream, u64 length,
				  u64 align)
{
	struct model_lease *lease = &stream->lease;
	struct devmempool_lease args = {
		.stream = stream->id,
		.version = DEVMEMPOOL_LEASE_VERSION,
		.length = length,
		.alignment = align,
		.table_bytes = DEVMEMPOOL_TABLE_BYTES,
		.pages = !lease->nodes,
	};
	struct kunit *test = model->test;
	struct devmempool_node *node;
	unsigned int returned = 0;
	int err;

	for_each_lease_node(node, lease)
		if (is_hole(node) && returned < DEVMEMPOOL_LEASE_RETURNS && one_in(&model->random, 4))
			args.returned[returned++] = link_to(lease, node);
	model_tempt_fate(model);
	err = CALL(model, stream->client, LEASE, &args);
	if (!model_was_starved(model, err))
		CHECK_EQ(err, 0);
	if (err || !args.out_open) {
		CHECK(!lease->head || model_lease_is_closed(lease));
		return false;
	}
	CHECK_EQ(args.out_unit, stream->unit);
	CHECK(args.out_bytes <= args.pages * PAGE_SIZE);
	if (!lease->head) {
		lease->head_offset = args.out_head;
		lease->head = pin_table_page(model, stream, args.out_head);
		lease->head->lock++;
	}
	CHECK_EQ(args.out_head, lease->head_offset);
	if (args.out_bytes) {
		lease->nodes_link = args.out_nodes;
		lease->nodes = pin_table_page(model, stream, args.out_head + args.out_nodes);
	}
	forget_taken(lease);
	take_offers(model, stream, args.out_offers);
	return true;
}

void model_forget_lease(struct model_stream *stream)
{
	caller_unpin_page(stream->lease.head);
	caller_unpin_page(stream->lease.nodes);
	stream->lease = (struct model_lease){};
}
