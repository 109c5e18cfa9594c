// SPDX-License-Identifier: GPL-2.0
/*
 * How long the blocks of a client that has ended with work in flight stay in quarantine.
 *
 * Time alone proves nothing, since a posted receive buffer is written whenever its data comes.
 * So the blocks are held until fences signal, the device stops, somebody releases them, or a
 * time passes that somebody has stated as the device's longest job.
 */
#include <linux/module.h>
#include <linux/pci.h>
#include <linux/pid.h>

#include "client/l2.h"

/* The longest pause between two looks at the device of a region with few clients. */
#define WATCH_PERIOD		(HZ / 2)
/* Each time a region has this many more clients, the pause gets longer by that period. */
#define WATCHERS_PER_PERIOD	64
/* How many held clients are searched for one to name. */
#define SEARCHED_CLIENTS	64

unsigned int dmp_grace_ms = DEVMEMPOOL_NO_GRACE;

/* The longest job that the administrator has stated, or DEVMEMPOOL_NO_GRACE. */
static u32 region_grace_ms(const struct dmp_region *region)
{
	u32 own = READ_ONCE(region->grace_ms);

	return own != DEVMEMPOOL_NO_GRACE ? own : READ_ONCE(dmp_grace_ms);
}

static bool is_bus_master(struct device *dev)
{
	u16 command = PCI_COMMAND_MASTER;

	if (dev_is_pci(dev))
		pci_read_config_word(to_pci_dev(dev), PCI_COMMAND, &command);
	return command & PCI_COMMAND_MASTER;
}

/* Whether the region's device has gone, so far that it can reach none of the memory. */
static bool device_has_gone(const struct dmp_region *region)
{
	const struct dmp_dma *dma = &region->memory.dma;

	if (READ_ONCE(region->stopped))
		return true;
	if (!dma->bound || !READ_ONCE(dma->unmapped))
		return false;
	/* With no IOMMU, a PCI device that has only lost its driver can go on writing. */
	return dma->translated || !dev_is_pci(dma->bound) || !device_is_registered(dma->bound) ||
	       !is_bus_master(dma->bound);
}

/* Once the device has been seen to stop, it has no job left, whatever it is told to do next. */
static void look_at_device(struct dmp_client *client)
{
	struct device *bound = client->region->memory.dma.bound;

	if (device_has_gone(client->region))
		WRITE_ONCE(client->hold, false);
	else if (client->hold || !bound || is_bus_master(bound))
		return;
	client->grace_ms = 0;
}

/* Nothing announces the end of bus mastering. It mostly comes with the process's own end. */
static unsigned long next_look(const struct dmp_client *client)
{
	u64 age = get_jiffies_64() - client->ended_at;
	u32 periods = 1 + READ_ONCE(client->region->nr_clients) / WATCHERS_PER_PERIOD;

	if (!client->region->memory.dma.bound)
		return MAX_JIFFY_OFFSET;
	return clamp_t(u64, age, 1, WATCH_PERIOD * periods);
}

/* Whether fences will complete every point of a timeline that is not drained. */
static bool is_fenced(const struct dmp_timeline *timeline)
{
	u64 submitted = dmp_timeline_submitted(timeline);

	if (timeline->unordered)
		return timeline->nr_fences + timeline->done.count.bytes ==
		       submitted - dmp_timeline_completed(timeline);
	return timeline->nr_fences && timeline->last_fenced == submitted;
}

/**
 * dmp_hold_is_left_to_pins() - whether pins alone keep an ended stream's work from doing harm
 * @stream: the stream, locked
 *
 * A device that is given named addresses reaches memory through its client's own IOMMU
 * mapping, as under VFIO. That mapping pins the pages, and no pinned page is reused. But
 * nothing pins an import.
 *
 * Return: true if the stream's points may count as complete.
 */
bool dmp_hold_is_left_to_pins(const struct dmp_stream *stream)
{
	return dmp_stream_shift(stream) && !stream->timeline.nr_fences && !stream->client->hold &&
	       !READ_ONCE(stream->client->has_imports) &&
	       dmp_memory_can(&stream->region->memory, DEVMEMPOOL_CAP_PINNABLE);
}

/**
 * dmp_hold_review() - work out what an ended client's blocks must wait for now
 * @client: a client that ended with work in flight
 * @wait: takes the jiffies until the next review, or MAX_JIFFY_OFFSET if a kick will come
 *
 * Return: DEVMEMPOOL_STATE_ASIDE if the wait will end by itself, DEVMEMPOOL_STATE_HELD if it
 * will not, and 0 if it is over.
 */
enum devmempool_state dmp_hold_review(struct dmp_client *client, unsigned long *wait)
{
	u64 now = get_jiffies_64(), last_progress = client->ended_at, until;
	bool has_fences = false, unfenced = client->l1.cut_off;
	struct dmp_stream *stream;
	unsigned long index;
	u32 grace_ms;

	lockdep_assert_held(&client->end_lock);
	look_at_device(client);
	*wait = next_look(client);
	if (client->hold)
		return DEVMEMPOOL_STATE_HELD;
	xa_for_each(&client->streams, index, stream) {
		const struct dmp_timeline *timeline = &stream->timeline;

		if (!dmp_stream_lock_live(stream))
			continue;
		has_fences |= !!timeline->nr_fences;
		if (!dmp_timeline_drained(timeline) && !is_fenced(timeline)) {
			unfenced = true;
			/* Work with no fence may have been queued behind work that has one. */
			last_progress = max(last_progress, timeline->progress_at);
		}
		dmp_stream_unlock(stream);
	}
	grace_ms = client->grace_ms;
	if (grace_ms == DEVMEMPOOL_NO_GRACE)
		grace_ms = region_grace_ms(client->region);
	if (unfenced && grace_ms == DEVMEMPOOL_NO_GRACE)
		return DEVMEMPOOL_STATE_HELD;
	if (has_fences)
		return DEVMEMPOOL_STATE_ASIDE;
	/* The jiffy that has begun does not count. */
	until = last_progress + msecs_to_jiffies(grace_ms) + 1;
	if (!unfenced || !grace_ms || time_after_eq64(now, until))
		return 0;
	*wait = min_t(u64, *wait, until - now);
	return DEVMEMPOOL_STATE_ASIDE;
}

/* Puts an ended client in a state that dmp_hold_review() gives. */
void dmp_hold_set_state(struct dmp_client *client, enum devmempool_state state)
{
	enum devmempool_state before = client->l1.quarantine;
	struct dmp_region *region = client->region;

	lockdep_assert_held(&client->end_lock);
	if (state == before)
		return;
	dmp_region_lock(region);
	WRITE_ONCE(client->l1.quarantine, state);
	dmp_l1_recount(&client->l1);
	if (before == DEVMEMPOOL_STATE_HELD)
		list_del(&client->held_node);
	if (state == DEVMEMPOOL_STATE_HELD)
		list_add_tail(&client->held_node, &region->held);
	dmp_region_unlock(region);
	/*
	 * Unloading would give the host pages that the device may still write. The last put
	 * comes from a file operation or from our own work, which the module outlasts.
	 */
	if (!before)
		__module_get(THIS_MODULE);
	else if (!state)
		module_put(THIS_MODULE);
}

/* Fills in what INFO says of held memory. Locks no client, since every failed request may ask. */
void dmp_hold_describe(struct dmp_region *region, const struct dmp_viewer *viewer,
		       struct devmempool_info *info)
{
	const struct dmp_client *client, *largest = NULL;
	unsigned int left = SEARCHED_CLIENTS;
	struct devmempool_owner owner = {};
	u64 most = 0;

	info->out_grace_ms = region_grace_ms(region);
	if (list_empty(&region->held))
		return;
	dmp_region_lock(region);
	info->out_held = region->bytes[DEVMEMPOOL_STATE_HELD];
	list_for_each_entry(client, &region->held, held_node) {
		u64 bytes = client->l1.share.bytes[DEVMEMPOOL_STATE_HELD];

		if (bytes > most && dmp_viewer_sees(viewer, &client->who)) {
			most = bytes;
			largest = client;
		}
		if (!--left)
			break;
	}
	if (largest)
		dmp_identity_show(&largest->who, &owner);
	dmp_region_unlock(region);
	info->out_held_client = owner.client;
	info->out_held_pid = owner.pid;
	info->out_held_uid = owner.uid;
	memcpy(info->out_held_comm, owner.comm, sizeof(owner.comm));
}
