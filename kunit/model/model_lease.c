// SPDX-License-Identifier: GPL-2.0
/*
 * The calls of the model's own library, which keeps to uapi/linux/devmempool_lease.h. A call may
 * stop with the lock held, while others go on and are judged as strictly as ever.
 */
#include "model.h"

static bool is_locked(const struct model_lease *lease)
{
	return lease->head && lease->head->lock & 1;
}

/* Takes the lock, if the stream has a lease by now. Returns whether that is open. */
static bool begin_call(struct model *model, struct model_stream *stream)
{
	struct model_lease *lease = &stream->lease;

	if (lease->head) {
		xchg(&lease->head->lock, lease->head->lock + 1);
		if (!model_lease_is_closed(lease))
			return true;
	}
	if (!model_ask(model, stream, 0, 0))
		return false;
	model->seen->lease_opened++;
	return true;
}

static void end_call(struct model_lease *lease)
{
	if (lease->head)
		/* Pairs with the module's read of the lock. */
		smp_store_release(&lease->head->lock, lease->head->lock + 1);
}

static struct model_stream *any_stream(struct model *model, struct model_stream *otherwise)
{
	struct model_client *client = &model->clients[random_below(&model->random, MODEL_CLIENTS)];
	struct model_stream *stream = &client->streams[random_below(&model->random, MODEL_STREAMS)];

	return !client->file ? otherwise : stream->client ? stream : client->streams;
}

/* Other threads and processes may run here. The call is about to change @block, or NULL. */
void model_may_stop(struct model *model, struct model_stream *stream, struct model_block *block)
{
	if (!one_in(&model->random, 10))
		return;
	model->seen->stopped_in_lease++;
	model_retire(model);
	switch (random_below(&model->random, block ? 12 : 7)) {
	case 0 ... 2:
		model_alloc(model, any_stream(model, stream));
		break;
	case 3:
		model_alloc_tight_batch(model, any_stream(model, stream));
		break;
	case 4:
		model_reclaim(model);
		break;
	case 5:
		if (!model_has_waiters(model))
			model_check_streams(model);
		break;
	case 6:
		if (one_in(&model->random, 4))
			model_configure(model, stream);
		else
			model_recycle(model, stream);
		break;
	case 7 ... 8:
		model_ref(model, block);
		break;
	default:
		model_describe(model, block);
	}
}

static noinline_for_stack void wait_for_module(struct model *model, struct model_stream *stream)
{
	struct devmempool_point args = { .stream = stream->id };
	struct kunit *test = model->test;

	CHECK_EQ(CALL(model, stream->client, COMPLETE, &args), 0);
}

/* Call after the store by which a call takes effect. Whether the module had the block first. */
static bool came_too_late(struct model *model, struct model_stream *stream,
			  const struct devmempool_node *node)
{
	if (!model_lease_is_closed(&stream->lease))
		return false;
	wait_for_module(model, stream);
	if (READ_ONCE(node->taken) != DEVMEMPOOL_TAKEN_BLOCK)
		return false;
	model->seen->taken_in_mid_call++;
	return true;
}

static noinline_for_stack struct devmempool_alloc random_args(struct model *model, bool *labelled)
{
	struct rnd_state *random = &model->random;
	struct devmempool_alloc args = {
		.length = 1 + model_random_length(model) / (one_in(random, 4) ? 1 : 8),
		.count = 1,
	};

	*labelled = one_in(random, 6);
	if (one_in(random, 8))
		args.alignment = BIT(random_below(random, 15));
	if (one_in(random, 6))
		args.session = 1 + random_below(random, 3);
	if (model->has_cpu && one_in(random, 8))
		args.flags = DEVMEMPOOL_ALLOC_EXPORTABLE;
	if (one_in(random, 10)) {
		args.kind = DEVMEMPOOL_KIND_WINDOWED;
		args.slots = 1 + random_below(random, 4);
	}
	return args;
}

/* Fills in all but the tag. Returns false if the block needs a note, and none is left. */
static bool describe_node(struct model *model, struct devmempool_node *node)
{
	const struct model_request *request = &model->leasing;
	const struct devmempool_alloc *args = &request->args;
	struct devmempool_note *note;

	node->slack = node->end - node->start - args->length * (args->slots ?: 1);
	node->note = 0;
	if (!request->labelled && !args->session && !args->slots && !args->flags &&
	    !one_in(&model->random, 4))
		return true;
	note = model_add_note(&request->stream->lease, node);
	if (!note)
		return false;
	strscpy(note->label, request->labelled ? MODEL_LABEL : "");
	note->session = args->session;
	note->slots = args->slots;
	note->exportable = args->flags & DEVMEMPOOL_ALLOC_EXPORTABLE;
	return true;
}

static void count_block(struct model *model, const struct devmempool_node *node)
{
	struct model_request *request = &model->leasing;
	struct devmempool_lease_head *head = request->stream->lease.head;
	u64 len = node->end - node->start;

	head->allocations++;
	head->requested += len - node->slack;
	head->occupied += len;
	head->peak_requested = max(head->peak_requested, head->requested);
	head->peak_occupied = max(head->peak_occupied, head->occupied);
	request->args.label = request->labelled;
	request->out[0] = (struct devmempool_block){
		.handle = node->tag, .address = node->start, .length = len,
		.kind = request->args.kind, .extents = 1,
	};
	model_enter(model, request, 0);
	model->seen->leased++;
	model->seen->leased_with_note += !!node->note;
	model->seen->leased_unordered += request->stream->unordered;
}

/* Returns false if the lease has no room. A call that finds the lease closed just gives up. */
static bool place(struct model *model, struct model_stream *stream, u64 len, u64 align)
{
	struct model_lease *lease = &stream->lease;
	struct devmempool_node *node = model_cut_hole(model, stream, len, align);

	if (!node)
		return false;
	if (!describe_node(model, node)) {
		model_merge_holes(model, stream, false);
		return true;
	}
	model_may_stop(model, stream, NULL);
	model_set_tag(node, model_new_handle(lease, node));
	if (!model_lease_is_closed(lease) && model_has_headroom(model)) {
		count_block(model, node);
		return true;
	}
	model_vacate(node);
	wait_for_module(model, stream);
	model_merge_holes(model, stream, true);
	model->seen->undone_in_lease++;
	return true;
}

static void alloc_one(struct model *model, struct model_stream *stream)
{
	struct model_request *request = model_plain_request(&model->leasing, stream, 0, 0);
	u64 len, align;

	if (!model_has_headroom(model))
		return;
	request->args = random_args(model, &request->labelled);
	len = model_rounded_len(&request->args, request->unit, &align);
	if (begin_call(model, stream)) {
		model_retire_nodes(model, stream);
		if (!place(model, stream, len, align) && request->unit == stream->unit &&
		    model_ask(model, stream, len, align))
			place(model, stream, len, align);
	}
	end_call(&stream->lease);
}

/* Begins a call on a block that is in an open lease, and returns its node. Otherwise NULL. */
static struct devmempool_node *begin_call_on(struct model *model, struct model_block *block)
{
	struct model_lease *lease = &block->stream->lease;
	struct devmempool_node *node = model_find_node(lease, block->handle);

	if (!node || is_locked(lease))
		return NULL;
	if (begin_call(model, block->stream) && !READ_ONCE(node->taken))
		return node;
	model->seen->taken_from_lease += !!READ_ONCE(node->taken);
	end_call(lease);
	return NULL;
}

/* Adds one reference, or with @stamp drops one that is not the last. False if that came too late. */
static bool change_references(struct model *model, struct model_block *block,
			      const struct devmempool_node *node, const struct model_stamp *stamp)
{
	struct model_stream *stream = block->stream;
	struct devmempool_note *note = model_note_of(&stream->lease, node);
	u32 references = note->references + (stamp ? -1 : 1);

	model_may_stop(model, stream, block);
	if (stamp)
		WRITE_ONCE(note->stamp, model_encode(stream, model_join(stream, block->stamp, *stamp)));
	/* Pairs with the module's read, as it takes the block. */
	smp_store_release(&note->references, references);
	model->seen->references_in_lease++;
	return !came_too_late(model, stream, node) || READ_ONCE(note->taken_references) == references;
}

static bool free_last(struct model *model, struct model_block *block, struct devmempool_node *node,
		      struct model_stamp stamp)
{
	struct model_stream *stream = block->stream, *user;
	struct devmempool_note *note = model_note_of(&stream->lease, node);
	struct devmempool_lease_head *head = stream->lease.head;
	struct model_stamp joined = model_join(stream, block->stamp, stamp);
	bool waits = block->users || !model_has_passed(stream, joined);

	model_may_stop(model, stream, block);
	node->stamp = model_encode(stream, joined);
	model_for_each_stream(user, stream->client)
		if (note && note->user == user->id)
			note->user_point = user->submitted;
	if (waits)
		model_set_tag(node, block->handle & ~DEVMEMPOOL_LEASED_HANDLE);
	else
		model_vacate(node);
	if (came_too_late(model, stream, node)) {
		model_set_tag(node, block->handle);
		return false;
	}
	head->frees++;
	head->requested -= block->requested;
	head->occupied -= waits ? 0 : node->end - node->start;
	model->seen->freed_in_lease++;
	return true;
}

/* Drops a reference, in the books too. Returns false if that takes an ioctl, or the ring. */
bool model_free_in_lease(struct model *model, struct model_block *block, struct model_stamp stamp)
{
	struct devmempool_node *node = begin_call_on(model, block);
	struct model_stream *stream = block->stream;
	bool done;

	if (!node)
		return false;
	done = block->references > 1 ? change_references(model, block, node, &stamp) :
				       free_last(model, block, node, stamp);
	if (done) {
		model_drop(block, stamp);
		model_may_stop(model, stream, NULL);
		model_merge_holes(model, stream, true);
	}
	end_call(&stream->lease);
	return done;
}

/* Returns false if that takes an ioctl. The caller keeps the books. */
bool model_ref_in_lease(struct model *model, struct model_block *block)
{
	struct devmempool_node *node = begin_call_on(model, block);
	bool done = node && node->note && change_references(model, block, node, NULL);

	if (node)
		end_call(&block->stream->lease);
	return done;
}

/* Likewise. A note has room for one user. */
bool model_use_in_lease(struct model *model, struct model_block *block, struct model_stream *user)
{
	struct devmempool_node *node = begin_call_on(model, block);
	struct model_lease *lease = &block->stream->lease;
	bool done = node && node->note && !block->users && user->id && user != block->stream;

	if (done) {
		model_may_stop(model, block->stream, block);
		WRITE_ONCE(model_note_of(lease, node)->user, user->id);
		done = !came_too_late(model, block->stream, node);
		model->seen->used_in_lease++;
	}
	if (node)
		end_call(lease);
	return done;
}

/* The process is about to die in the middle of a call. */
void model_die_in_lease(struct model *model, struct model_stream *stream)
{
	if (stream->lease.head && begin_call(model, stream))
		model_cut_hole(model, stream, stream->unit, stream->unit);
}

/* A live block that the model placed in the stream's lease, or NULL. */
static struct model_block *random_leased_block(struct model *model, struct model_stream *stream)
{
	unsigned int first = random_below(&model->random, MODEL_BLOCKS), i;

	for (i = 0; i < MODEL_BLOCKS; i++) {
		struct model_block *block = &model->blocks[(first + i) % MODEL_BLOCKS];

		if (block->stream == stream && block->references &&
		    block->handle & DEVMEMPOOL_LEASED_HANDLE)
			return block;
	}
	return NULL;
}

/* A burst of work, since a neighbour's shortage may soon close the lease. */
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
		if (!block)
			alloc_one(model, stream);
		else if (one_in(&model->random, 6))
			model_ref(model, block);
		else if (one_in(&model->random, 5))
			model_use(model, block);
		else
			model_free_by_page(model, block);
	}
}
