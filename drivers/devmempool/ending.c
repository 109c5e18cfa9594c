// SPDX-License-Identifier: GPL-2.0
/*
 * A client's end. Its blocks are freed at once. If work is in flight, its pages
 * are set aside and its imports kept; otherwise, or afterwards, its pages are
 * revoked and scrubbed. It leaves the region when nothing is charged to it.
 */
#include <linux/module.h>
#include <linux/pid.h>

#include <devmempool/figures.h>
#include <devmempool/l2.h>
#include <devmempool/pending.h>
#include <devmempool/work.h>

/* How often to look at pins again, or to retry for lack of memory. */
#define RETRY_AFTER	(HZ / 2)
#define LEAK_LABELS	4
#define LEAKS_SEARCHED	1024

unsigned int dmp_grace_ms = 5000;

struct leaks {
	u64 blocks;
	u64 bytes;
	unsigned int nr_labels;
	/* Room for the escapes of most labels; a longer one is cut short. */
	char labels[LEAK_LABELS * 2 * DEVMEMPOOL_LABEL_SIZE];
};

static void note_leaks(struct leaks *leaks, const struct dmp_stream *stream)
{
	unsigned int left = LEAKS_SEARCHED;
	const struct dmp_block *block;

	leaks->blocks += stream->nr_blocks;
	leaks->bytes += stream->pool.requested.now;
	list_for_each_entry(block, &stream->blocks, node) {
		const char *label = dmp_block_label(block);
		size_t used = strlen(leaks->labels);

		if (!left-- || leaks->nr_labels == LEAK_LABELS)
			break;
		if (*label)
			snprintf(leaks->labels + used, sizeof(leaks->labels) - used,
				 "%s \"" DMP_TEXT_FORMAT "\"", leaks->nr_labels++ ? "," : ":",
				 (int)strlen(label), label);
	}
}

static void free_leaks(struct dmp_client *client)
{
	const struct dmp_identity *who = &client->commons.who;
	struct dmp_l1 *l1 = dmp_client_l1(client);
	struct leaks leaks = {};
	struct dmp_stream *stream;

	dmp_for_each_stream(stream, client) {
		note_leaks(&leaks, stream);
		/* Setting pages aside does not keep an import mapped. */
		dmp_stream_free_blocks(stream, l1->aside);
		dmp_l2_sample(stream);
	}
	if (!leaks.blocks)
		return;
	mutex_lock(&l1->lock);
	client->past.leaked = leaks.blocks;
	mutex_unlock(&l1->lock);
	pr_info_ratelimited("region %s: client %llu (" DMP_TEXT_FORMAT ", pid %d) leaked %llu blocks of %llu bytes%s\n",
			    client->region->name, who->client, (int)strlen(who->comm),
			    who->comm, pid_nr(who->pid), leaks.blocks, leaks.bytes, leaks.labels);
}

static void set_aside(struct dmp_client *client, enum devmempool_state state)
{
	struct dmp_l1 *l1 = dmp_client_l1(client);

	mutex_lock(&l1->lock);
	WRITE_ONCE(l1->aside, state);
	mutex_unlock(&l1->lock);
}

/*
 * Jiffies until the device is taken to have stopped: 0 if it is, or
 * MAX_JIFFY_OFFSET while there is a fence to wait for. Work with no fence may
 * follow work that has one, so its grace period runs from the last completion.
 */
static unsigned long time_to_wait(struct dmp_client *client)
{
	u64 now = get_jiffies_64(), until = now;
	struct dmp_stream *stream;
	bool fenced = false;

	dmp_for_each_stream(stream, client) {
		const struct dmp_timeline *timeline = &stream->timeline;

		fenced |= !!timeline->nr_fences;
		if (!dmp_timeline_drained(timeline))
			until = max(until, max(client->ended_at, timeline->progress_at) +
					   client->grace);
	}
	return fenced ? MAX_JIFFY_OFFSET : until - now;
}

static void leave_region(struct dmp_client *client)
{
	struct devmempool_figures figures;

	dmp_client_figures(client, &figures);
	client->left = true;
	dmp_region_leave(client->region, &client->by_id, dmp_client_l1(client)->account, &figures);
	dmp_client_put(client);
}

/* Revokes all that is idle, and leaves if that was the last. Returns 0 or -ENOMEM. */
static int empty(struct dmp_client *client)
{
	struct dmp_l1 *l1 = dmp_client_l1(client);
	struct dmp_stream *stream;
	bool is_empty;
	int err;

	dmp_for_each_stream(stream, client) {
		dmp_l2_unfix(stream);
		dmp_l2_recycle(stream, 0);
		dmp_l2_sample(stream);
	}
	mutex_lock(&l1->lock);
	WRITE_ONCE(l1->pool.settings.fixed, false);
	err = dmp_l1_revoke_down_to(l1, 0);
	is_empty = !l1->charged.now;
	mutex_unlock(&l1->lock);
	if (is_empty)
		leave_region(client);
	return err;
}

/* The device is taken to have stopped. */
static void stop_waiting(struct dmp_client *client)
{
	struct dmp_stream *stream;

	lockdep_assert_held(&client->end_lock);
	dmp_for_each_stream(stream, client) {
		dmp_stream_complete(stream, dmp_timeline_submitted(&stream->timeline));
		dmp_stream_free_blocks(stream, false);
	}
	set_aside(client, 0);
	/* If this fails, the caller's tend() tries again. */
	empty(client);
	dmp_waiters_notify_all(&client->region->waiters);
	/* Our caller is a file operation or our own work, so the module outlasts it. */
	if (client->pins_module)
		module_put(THIS_MODULE);
	client->pins_module = false;
}

/* Takes an ended client as far as it can go without scrubbing. Returns when to come back. */
static unsigned long tend(struct dmp_client *client)
{
	struct dmp_l1 *l1 = dmp_client_l1(client);
	unsigned long wait = MAX_JIFFY_OFFSET;

	mutex_lock(&client->end_lock);
	if (l1->aside == DEVMEMPOOL_STATE_ASIDE) {
		wait = time_to_wait(client);
		if (!wait)
			stop_waiting(client);
	}
	if (client->ended && !client->left && !l1->aside)
		wait = empty(client) ? RETRY_AFTER : MAX_JIFFY_OFFSET;
	mutex_unlock(&client->end_lock);
	return wait;
}

/* A client's background work, before its end too. */
void dmp_client_work(struct work_struct *work)
{
	struct dmp_client *client = container_of(work, struct dmp_client, commons.l1.work.work);
	struct dmp_l1 *l1 = dmp_client_l1(client);
	unsigned long wait;

	dmp_l1_scrub_all(l1);
	wait = tend(client);
	mutex_lock(&l1->lock);
	if (l1->revoked.tally.spans || l1->pinned.tally.spans || l1->scrubbing)
		wait = min_t(unsigned long, wait, RETRY_AFTER);
	else if (READ_ONCE(client->ended) && !l1->charged.now && !l1->aside &&
		 !READ_ONCE(client->left))
		/* Someone else scrubbed the last pages after tend() had looked. */
		wait = 0;
	mutex_unlock(&l1->lock);
	if (wait != MAX_JIFFY_OFFSET)
		queue_delayed_work(dmp_workqueue, &l1->work, wait);
}

/* Ends a client that no call and no mapping can reach any more. Needs no memory. */
void dmp_client_end(struct dmp_client *client)
{
	struct dmp_l1 *l1 = dmp_client_l1(client);
	bool in_flight = false, fenced = false;
	struct dmp_stream *stream;

	kref_get(&client->kref);
	mutex_lock(&client->end_lock);
	mutex_lock(&l1->lock);
	l1->mapping = NULL;
	mutex_unlock(&l1->lock);
	dmp_for_each_stream(stream, client) {
		WRITE_ONCE(stream->timeline.detached, true);
		in_flight |= !dmp_timeline_drained(&stream->timeline);
		fenced |= !!stream->timeline.nr_fences;
	}
	if (in_flight)
		set_aside(client, client->hold ? DEVMEMPOOL_STATE_HELD : DEVMEMPOOL_STATE_ASIDE);
	/* Unloading waits out a grace period, but nothing that has no end of its own. */
	client->pins_module = in_flight && (client->hold || fenced);
	if (client->pins_module)
		__module_get(THIS_MODULE);
	client->ended_at = get_jiffies_64();
	/* The jiffy that has begun does not count. */
	client->grace = msecs_to_jiffies(READ_ONCE(dmp_grace_ms));
	client->grace += !!client->grace;
	free_leaks(client);
	WRITE_ONCE(client->ended, true);
	mutex_unlock(&client->end_lock);

	if (tend(client) != MAX_JIFFY_OFFSET)
		dmp_l1_kick(l1);
	dmp_waiters_notify_all(&client->region->waiters);
	dmp_client_put(client);
}

/* Does now what the background work would. Errors are as from dmp_l1_scrub(). */
int dmp_client_hurry(struct dmp_client *client)
{
	int err;

	tend(client);
	err = dmp_l1_scrub_all(dmp_client_l1(client));
	if (tend(client) != MAX_JIFFY_OFFSET)
		dmp_l1_kick(dmp_client_l1(client));
	return err;
}

/**
 * dmp_client_release() - say that an ended client's device has been reset
 * @client: the client
 * @bytes: gains the bytes that this gave back
 *
 * Return: whether its memory was aside or held.
 */
bool dmp_client_release(struct dmp_client *client, u64 *bytes)
{
	struct dmp_l1 *l1 = dmp_client_l1(client);
	u64 before = 0;
	bool was_aside;

	mutex_lock(&client->end_lock);
	was_aside = l1->aside;
	if (was_aside) {
		mutex_lock(&l1->lock);
		before = l1->holdings.tally.bytes;
		mutex_unlock(&l1->lock);
		stop_waiting(client);
	}
	mutex_unlock(&client->end_lock);
	if (!was_aside)
		return false;
	dmp_client_hurry(client);
	mutex_lock(&l1->lock);
	*bytes += before - l1->holdings.tally.bytes;
	mutex_unlock(&l1->lock);
	return true;
}
