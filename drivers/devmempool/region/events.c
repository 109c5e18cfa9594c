// SPDX-License-Identifier: GPL-2.0
/* Those who watch every block: recorders, each a queue that says where it overflowed, and tracers. */
#include <linux/kfifo.h>
#include <linux/log2.h>
#include <linux/pid.h>
#include <linux/slab.h>
#include <trace/events/devmempool.h>

#include "compat.h"
#include "region/region.h"

#define DEFAULT_CAPACITY	65536
#define MAX_CAPACITY		1048576

struct dmp_recorder {
	struct list_head node;
	struct dmp_recorders *recorders;
	struct dmp_viewer viewer;
	struct pid *pid;
	u32 capacity;
	u64 lost;
	DECLARE_KFIFO_PTR(queue, struct devmempool_event);
	struct devmempool_event events[];
};

void dmp_recorders_init(struct dmp_recorders *recorders)
{
	spin_lock_init(&recorders->lock);
	INIT_LIST_HEAD(&recorders->list);
}

/* Queues the notice of what was lost, if that leaves room for @more events. */
static bool make_room(struct dmp_recorder *recorder, u32 more)
{
	struct devmempool_event notice = { .type = DEVMEMPOOL_EVENT_LOST, .length = recorder->lost };

	if (kfifo_len(&recorder->queue) + !!recorder->lost + more > recorder->capacity)
		return false;
	if (recorder->lost)
		kfifo_put(&recorder->queue, notice);
	recorder->lost = 0;
	return true;
}

void dmp_recorders_tell(struct dmp_recorders *recorders, const struct dmp_identity *who,
			const struct devmempool_event *event)
{
	struct dmp_recorder *recorder;

	spin_lock(&recorders->lock);
	list_for_each_entry(recorder, &recorders->list, node) {
		if (!dmp_viewer_sees(&recorder->viewer, who) ||
		    (recorder->pid && recorder->pid != who->pid))
			continue;
		if (make_room(recorder, 1))
			kfifo_put(&recorder->queue, *event);
		else
			recorder->lost++;
	}
	spin_unlock(&recorders->lock);
}

static int enlist(struct dmp_recorder *recorder)
{
	struct dmp_recorders *recorders = recorder->recorders;
	const struct dmp_recorder *other;
	unsigned int count = 0;

	spin_lock(&recorders->lock);
	/* Users cannot take the administrator's places. */
	list_for_each_entry(other, &recorders->list, node)
		count += other->viewer.admin == recorder->viewer.admin;
	if (count < DMP_MAX_RECORDERS)
		list_add(&recorder->node, &recorders->list);
	spin_unlock(&recorders->lock);
	return count < DMP_MAX_RECORDERS ? 0 : -EMFILE;
}

static void free_recorder(struct dmp_recorder *recorder)
{
	put_pid(recorder->pid);
	dmp_cgroup_put(recorder->viewer.cgroup);
	kvfree(recorder);
}

/* A reference to the process that has the thread @id, or NULL. */
static struct pid *get_process(pid_t id)
{
	struct task_struct *task;
	struct pid *process;

	rcu_read_lock();
	task = pid_task(find_vpid(id), PIDTYPE_PID);
	process = task ? get_task_pid(task, PIDTYPE_TGID) : NULL;
	rcu_read_unlock();
	return process;
}

/* @pid and @capacity are as in struct devmempool_record. Returns the recorder or an ERR_PTR(). */
struct dmp_recorder *dmp_recorder_start(struct dmp_recorders *recorders,
					const struct dmp_viewer *viewer, u32 pid, u32 capacity)
{
	struct dmp_recorder *recorder;
	size_t slots;
	int err;

	if (capacity > MAX_CAPACITY)
		return ERR_PTR(-EINVAL);
	capacity = capacity ?: DEFAULT_CAPACITY;
	slots = roundup_pow_of_two(max(capacity, 2U));
	recorder = kvzalloc(struct_size(recorder, events, slots),
			    GFP_KERNEL_ACCOUNT | __GFP_NOWARN);
	if (!recorder)
		return ERR_PTR(-ENOMEM);
	recorder->recorders = recorders;
	recorder->viewer = *viewer;
	recorder->viewer.cgroup = dmp_cgroup_get_current();
	recorder->capacity = capacity;
	recorder->pid = pid ? get_process(pid) : NULL;
	err = kfifo_init(&recorder->queue, recorder->events, slots * sizeof(*recorder->events));
	if (!err)
		err = pid && !recorder->pid ? -ENOENT : enlist(recorder);
	if (!err)
		return recorder;
	free_recorder(recorder);
	return ERR_PTR(err);
}

void dmp_recorder_stop(struct dmp_recorder *recorder)
{
	spin_lock(&recorder->recorders->lock);
	list_del(&recorder->node);
	spin_unlock(&recorder->recorders->lock);
	free_recorder(recorder);
}

/* Takes the oldest events, and returns how many. Fewer than @room means that none is left. */
u32 dmp_recorder_take(struct dmp_recorder *recorder, struct devmempool_event *events, u32 room)
{
	u32 count;

	spin_lock(&recorder->recorders->lock);
	count = kfifo_out(&recorder->queue, events, room);
	make_room(recorder, 0);
	count += kfifo_out(&recorder->queue, events + count, room - count);
	spin_unlock(&recorder->recorders->lock);
	return count;
}

/* Guards the two below; outside the waiters' lock. */
static DEFINE_SPINLOCK(tracing_lock);
static LIST_HEAD(regions);
static int tracers;

void dmp_trace_add_region(struct dmp_region *region)
{
	spin_lock(&tracing_lock);
	list_add(&region->traced, &regions);
	dmp_waiters_count_watcher(&region->waiters, tracers);
	spin_unlock(&tracing_lock);
}

void dmp_trace_remove_region(struct dmp_region *region)
{
	spin_lock(&tracing_lock);
	list_del(&region->traced);
	spin_unlock(&tracing_lock);
}

static void count_tracer(int delta)
{
	struct dmp_region *region;

	spin_lock(&tracing_lock);
	tracers += delta;
	list_for_each_entry(region, &regions, traced)
		dmp_waiters_count_watcher(&region->waiters, delta);
	spin_unlock(&tracing_lock);
}

/* A tracepoint on blocks has been turned on. It would miss those that are placed in a lease. */
int dmp_trace_start(void)
{
	count_tracer(1);
	return 0;
}

void dmp_trace_stop(void)
{
	count_tracer(-1);
}
