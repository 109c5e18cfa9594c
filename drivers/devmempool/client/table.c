// SPDX-License-Identifier: GPL-2.0
/*
 * Reading a lease's table in place. It may hold anything, and change while it is read. Its pages
 * last as long as the client, so no caller needs the stream's lock.
 */
#include <linux/sched/mm.h>
#include <linux/slab.h>

#include "client/lease.h"

/* The most labels that one lease's blocks are added up by. */
#define MOST_LABELS	65536

/* The node that a link of the stream's lease leads to, and its *page; or NULL. */
struct devmempool_node *dmp_table_link(struct dmp_stream *stream, u32 link,
				       struct dmp_table_page **page)
{
	u32 index = (READ_ONCE(stream->lease.head_offset) + link) / sizeof(struct devmempool_node);

	*page = link ? xa_load(&stream->client->handles.table, index / DMP_PAGE_NODES) : NULL;
	return *page && (*page)->stream == stream ? &(*page)->nodes[index % DMP_PAGE_NODES] : NULL;
}

static struct devmempool_note *find_note(struct dmp_stream *stream, u32 link)
{
	struct dmp_table_page *page;

	static_assert(sizeof(struct devmempool_note) == 2 * sizeof(struct devmempool_node));
	return (void *)dmp_table_link(stream, round_down(link, sizeof(struct devmempool_note)), &page);
}

static bool is_hole(u64 tag)
{
	return tag - 1 < DEVMEMPOOL_LAST_HOLE_TAG;
}

/* Copies @leased->node, taken or not. Returns whether it is a hole or a block that could be real. */
bool dmp_leased_read(struct dmp_leased *leased)
{
	const struct devmempool_node *node = leased->node;
	u64 tag = dmp_shared_read(&node->tag), again;
	u32 slack, note;

	if (!is_hole(tag) && DEVMEMPOOL_HANDLE_SLOT(tag) != dmp_node_slot(leased->page, node))
		return false;
	leased->range = (struct dmp_range){ dmp_shared_read(&node->start), dmp_shared_read(&node->end) };
	leased->stamp = dmp_shared_read(&node->stamp);
	slack = READ_ONCE(node->slack);
	note = READ_ONCE(node->note);
	/* Pairs with the library's release of a tag: the fields belong to this life of the node. */
	smp_rmb();
	again = dmp_shared_read(&node->tag);
	if (leased->range.start >= leased->range.end ||
	    !IS_ALIGNED(leased->range.start | leased->range.end, leased->stream->region->min_unit))
		return false;
	if (is_hole(tag)) {
		leased->kind = DMP_LEASED_HOLE;
		leased->note = NULL;
		return is_hole(again);
	}
	leased->kind = tag & DEVMEMPOOL_LEASED_HANDLE ? DMP_LEASED_LIVE : DMP_LEASED_PENDING;
	leased->handle = tag | DEVMEMPOOL_LEASED_HANDLE;
	leased->requested = dmp_room(dmp_range_len(leased->range), slack);
	leased->note = find_note(leased->stream, note);
	return again == tag && leased->requested;
}

/* Copies the block that has a handle's @slot, if the module has not taken it. */
bool dmp_leased_find(struct dmp_client *client, u32 slot, struct dmp_leased *leased)
{
	leased->page = dmp_handles_table_page(&client->handles, slot);
	if (!leased->page)
		return false;
	leased->stream = leased->page->stream;
	leased->node = &leased->page->nodes[slot % DMP_PAGE_NODES];
	return slot % DMP_PAGE_NODES < READ_ONCE(leased->page->nr_nodes) &&
	       !READ_ONCE(leased->node->taken) && dmp_leased_read(leased) &&
	       leased->kind != DMP_LEASED_HOLE;
}

/* Copies the next block or hole. Returns false at the end, or at the walk's last page. */
bool dmp_leased_next(struct dmp_leased *leased)
{
	for (;;) {
		struct dmp_table_page *page = leased->page;
		u32 index = leased->node ? leased->node - page->nodes + 1 : 0;

		for (u32 count = page ? READ_ONCE(page->nr_nodes) : 0; index < count; index++) {
			leased->node = &page->nodes[index];
			if (READ_ONCE(leased->node->tag) && !READ_ONCE(leased->node->taken) &&
			    dmp_leased_read(leased))
				return true;
		}
		leased->page = NULL;
		leased->node = NULL;
		if (dmp_leased_is_last(leased) ||
		    (leased->last_page && leased->next_page == leased->last_page))
			return false;
		if (!leased->last_page)
			cond_resched();
		leased->page = xa_load(&leased->stream->lease.pages, leased->next_page++);
	}
}

/* Asks what only the lock shows. False after a kill, or for a fixed stream, which no visitor locks. */
static bool ask_locked(const struct dmp_leased *leased, bool (*ask)(const struct dmp_leased *leased))
{
	struct dmp_stream *stream = leased->stream;
	bool answer;

	if (leased->locked)
		return ask(leased);
	if (dmp_stream_is_fixed(stream) || rt_mutex_lock_killable(&stream->lock))
		return false;
	answer = ask(leased);
	rt_mutex_unlock(&stream->lock);
	return answer;
}

/* Whether an unordered stream has completed its point ahead of others. */
static bool is_done_early(const struct dmp_leased *leased)
{
	return dmp_spanset_at(&leased->stream->timeline.done, leased->stamp);
}

/* Whether its memory has been taken with no mark. */
static bool is_stale(const struct dmp_leased *leased)
{
	return !dmp_leased_is_lent(leased);
}

/* Whether it is a hole, or a block that waits no more. */
bool dmp_leased_is_idle(const struct dmp_leased *leased)
{
	struct dmp_stream *stream = leased->stream, *user;
	u64 id;

	if (leased->kind != DMP_LEASED_PENDING)
		return leased->kind == DMP_LEASED_HOLE;
	id = leased->note ? READ_ONCE(leased->note->user) : 0;
	user = id ? dmp_client_peek_stream(stream->client, id) : NULL;
	return (dmp_timeline_reached(&stream->timeline, dmp_stream_id(stream),
				     leased->stamp & ~DEVMEMPOOL_AND_EARLIER) ||
		(dmp_peek(stream->timeline.done.count.spans) && ask_locked(leased, is_done_early))) &&
	       (!user || dmp_timeline_reached(&user->timeline, id, READ_ONCE(leased->note->user_point)));
}

/* Copies a block's own label, which may be empty, to DEVMEMPOOL_LABEL_SIZE bytes. */
void dmp_leased_label(const struct dmp_leased *leased, char *label)
{
	char text[DEVMEMPOOL_LABEL_SIZE] = "";

	if (leased->note)
		dmp_peek(memcpy(text, leased->note->label, sizeof(text) - 1));
	strscpy_pad(label, text, sizeof(text));
}

/* Adds the table up, and to @layers too unless that is NULL. No sum exceeds what is lent. */
void dmp_lease_census(struct dmp_stream *stream, bool locked, struct dmp_census *census,
		      struct devmempool_layer_entry *layers)
{
	u64 lent = dmp_peek(stream->lease.ranges.count.bytes), idle_bytes = 0;

	*census = (struct dmp_census){};
	for (struct dmp_leased leased = { stream, .locked = locked }; dmp_leased_next(&leased);) {
		u64 len = dmp_range_len(leased.range);
		bool idle = dmp_leased_is_idle(&leased);
		bool live = leased.kind == DMP_LEASED_LIVE;

		if (leased.kind == DMP_LEASED_PENDING && dmp_peek(stream->lease.torn) &&
		    ask_locked(&leased, is_stale))
			continue;
		/* Each kind by itself, since stale holes, and all of a fixed stream's, get this far. */
		if (!live && !idle)
			len = min(len, lent - census->pending.bytes);
		else if (len > lent - (live ? census->live : idle_bytes))
			continue;
		if (!len)
			continue;
		if (idle) {
			idle_bytes += len;
			census->idle_spans++;
			census->largest_idle = max(census->largest_idle, len);
		} else if (!live) {
			dmp_count_add(&census->pending, len);
		} else {
			census->blocks++;
			census->requested += leased.requested;
			census->live += len;
		}
		if (layers) {
			struct devmempool_layer_entry *layer = &layers[dmp_layer_of(len)];

			*(idle ? &layer->idle_spans : &layer->occupied_spans) += 1;
			*(idle ? &layer->idle_bytes : &layer->occupied_bytes) += len;
		}
	}
}

/**
 * struct leased_label - the blocks of a lease that have one label
 * @node: its place among the lease's labels
 * @tally: what they add to the client's label
 * @found: the blocks, and the bytes that they asked for, so far in this walk
 * @text: the label
 */
struct leased_label {
	struct rb_node node;
	struct dmp_tally tally;
	struct dmp_count found;
	char text[DEVMEMPOOL_LABEL_SIZE];
};

#define label_of(link)	rb_entry_safe(link, struct leased_label, node)

static int compare_text(const void *text, const struct rb_node *node)
{
	return strcmp(text, label_of(node)->text);
}

static bool is_before(struct rb_node *a, const struct rb_node *b)
{
	return compare_text(label_of(a)->text, b) < 0;
}

static struct leased_label *add_label(struct dmp_stream *stream, const char *text)
{
	struct dmp_lease *lease = &stream->lease;
	struct leased_label *label;

	label = lease->nr_labels < MOST_LABELS ? kzalloc(sizeof(*label), GFP_KERNEL_ACCOUNT) : NULL;
	if (!label || dmp_tally_start(&stream->client->labels, &label->tally, text, GFP_KERNEL_ACCOUNT)) {
		kfree(label);
		return NULL;
	}
	strscpy(label->text, text, sizeof(label->text));
	rb_add(&label->node, &lease->labels, is_before);
	lease->nr_labels++;
	return label;
}

/* Returns false if a block was left out for lack of memory. */
static bool find_labels(struct dmp_stream *stream, const char *fallback)
{
	struct mem_cgroup *ours = set_active_memcg(stream->client->memcg);
	char own[DEVMEMPOOL_LABEL_SIZE];
	bool all = true;

	dmp_for_each_leased(leased, stream) {
		struct leased_label *label;
		const char *text;

		if (leased.kind != DMP_LEASED_LIVE)
			continue;
		dmp_leased_label(&leased, own);
		text = *own ? own : fallback;
		if (!*text)
			continue;
		label = label_of(rb_find(text, &stream->lease.labels, compare_text)) ?:
			add_label(stream, text);
		if (label)
			dmp_count_add(&label->found, leased.requested);
		all &= !!label;
	}
	set_active_memcg(ours);
	return all;
}

/* Brings the client's labels up to date with the lease's blocks. Only with @wait is that certain. */
void dmp_lease_tally(struct dmp_stream *stream, bool wait)
{
	struct dmp_labels *labels = &stream->client->labels;
	struct dmp_lease *lease = &stream->lease;
	const struct devmempool_lease_head *head = READ_ONCE(lease->head);
	char fallback[DEVMEMPOOL_LABEL_SIZE];
	struct leased_label *label, *next;
	u64 changes = dmp_peek(lease->changes);
	bool all = true;

	if (wait)
		rt_mutex_lock(&lease->labels_lock);
	else if (!rt_mutex_trylock(&lease->labels_lock))
		return;
	if (head)
		changes += dmp_shared_read(&head->allocations) + dmp_shared_read(&head->frees);
	if (!wait && changes == lease->tallied)
		goto unlock;
	dmp_peek(strscpy(fallback, stream->label, sizeof(fallback)));
	if (*fallback || dmp_lease_has_notes(lease))
		all = find_labels(stream, fallback);
	lease->tallied = changes - !all;
	for (label = label_of(rb_first(&lease->labels)); label; label = next) {
		next = label_of(rb_next(&label->node));
		dmp_tally_set(labels, &label->tally, label->found.spans, label->found.bytes);
		label->found = (struct dmp_count){};
		cond_resched();
		if (label->tally.blocks)
			continue;
		dmp_tally_end(labels, &label->tally);
		rb_erase(&label->node, &lease->labels);
		lease->nr_labels--;
		kfree(label);
	}
unlock:
	rt_mutex_unlock(&lease->labels_lock);
}

/* The same for as many of a client's leases as have @pages of the table; U32_MAX waits for all. */
void dmp_client_tally_leases(struct dmp_client *client, u32 pages)
{
	bool all = pages == U32_MAX;
	struct dmp_stream *stream;
	unsigned long index;

	if (xa_empty(&client->handles.table))
		return;
	xa_for_each(&client->streams, index, stream) {
		u32 dealt = READ_ONCE(stream->lease.dealt);

		if (dealt && dealt <= pages)
			dmp_lease_tally(stream, all);
		pages -= dealt && dealt <= pages ? dealt : 1;
		if (!pages)
			break;
	}
}
