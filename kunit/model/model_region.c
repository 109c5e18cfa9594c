// SPDX-License-Identifier: GPL-2.0
/* Making the model's region, asking about it, and taking it down however the round ended. */
#include <linux/file.h>
#include <linux/kthread.h>
#include <linux/sched/mm.h>

#include "model.h"

#define CONTROL_NODE	"/dev/devmempool-control"
#define REGION_NAME	"model"

static int control(struct model *model, unsigned int command, void *args, size_t size)
{
	struct file *file = caller_open(model->test, CONTROL_NODE, O_RDWR, 0);
	int err = caller_ioctl(&model->caller, file, command, args, size);

	caller_close(file);
	return err;
}

/* Runs in a thread of its own. The module refuses to destroy a region that any client is left in. */
static void take_down(void *data)
{
	struct devmempool_region_destroy destroy = { .name = REGION_NAME };
	struct devmempool_clients everyone = {};
	struct model *model = data;
	struct model_client *client;
	struct model_block *block;

	kthread_use_mm(model->mm);
	model_abandon_waiters(model);
	model_for_each_block(block, model)
		model_put_dmabuf(block);
	for_each_with(client, model->clients, file)
		model_close_file(client);
	flush_delayed_fput();
	if (model->observer) {
		KUNIT_EXPECT_EQ(model->test, ADMIN_CALL(model, RELEASE, &everyone), 0);
		caller_close(model->observer);
	}
	rig_settle();
	KUNIT_EXPECT_EQ(model->test, control(model, DEVMEMPOOL_IOC_REGION_DESTROY, &destroy,
					     sizeof(destroy)), 0);
	kthread_unuse_mm(model->mm);
	/* The test's own thread has exited with the address space still borrowed. */
	mmdrop(model->mm);
	mmput(model->mm);
}

static void read_segments(struct model *model)
{
	model->nr_segments = model_list(model, NULL, DEVMEMPOOL_LIST_SEGMENTS, model->segments,
					sizeof(*model->segments), MODEL_SEGMENTS);
}

/* The region is bound to no device, so its addresses are physical ones. */
void model_create_region(struct model *model, struct devmempool_region_create *args)
{
	struct kunit *test = model->test;
	struct model_waiter *waiter;
	int err;

	caller_init(test, &model->caller);
	for_each_in(waiter, model->waiters)
		caller_init(test, &waiter->caller);
	model->listing = kunit_kmalloc(test, CALLER_ARRAY_BYTES, GFP_KERNEL);
	CHECK(model->listing);
	/* No round is so long that time alone ends a quarantine. */
	args->flags |= DEVMEMPOOL_REGION_GRACE;
	args->grace_ms = DEVMEMPOOL_MAX_GRACE_MS;
	if (args->backing == DEVMEMPOOL_BACKING_DEVICE)
		args->flags |= DEVMEMPOOL_REGION_MULTI_TENANT;
	strscpy(args->name, REGION_NAME);
	err = control(model, DEVMEMPOOL_IOC_REGION_CREATE, args, sizeof(*args));
	KUNIT_ASSERT_EQ_MSG(test, err, 0, "%s", args->out_error);
	model->mm = current->mm;
	mmget(model->mm);
	CHECK_EQ(kunit_add_action_or_reset(test, take_down, model), 0);

	model->observer = caller_open(test, MODEL_NODE, O_RDONLY, 0);
	CHECK_EQ(ADMIN_CALL(model, INFO, &model->info), 0);
	model->has_cpu = model->info.out_capabilities & DEVMEMPOOL_CAP_CPU;
	model->grows = model->info.out_capabilities & DEVMEMPOOL_CAP_GROWS;
	read_segments(model);
}

/* An open client asks for itself, since nobody else reads the page of a fixed stream. */
static struct file *asker(struct model *model, const struct model_client *client)
{
	return client && client->file ? client->file : model->observer;
}

/* Of @client, or with NULL of the region. */
void model_stats(struct model *model, const struct model_client *client,
		 struct devmempool_figures *figures)
{
	struct devmempool_stats args = {
		.flags = client ? 0 : DEVMEMPOOL_SCOPE_REGION,
		.client = client ? client->id : 0,
	};
	struct kunit *test = model->test;

	CHECK_EQ(CALLER_IOCTL(&model->caller, asker(model, client), STATS, &args), 0);
	*figures = args.out_figures;
}

/* Reads a whole table of @client, or with NULL of the region. Returns how many entries it has. */
unsigned int model_list(struct model *model, const struct model_client *client, u32 table,
			void *entries, size_t entry_size, unsigned int room)
{
	struct devmempool_list args = {
		.flags = client ? 0 : DEVMEMPOOL_SCOPE_REGION,
		.client = client ? client->id : 0,
		.entries = caller_pointer(&model->caller, 0),
		.table = table,
		.entry_size = entry_size,
		.capacity = PAGE_SIZE / entry_size,
	};
	struct kunit *test = model->test;
	unsigned int count = 0;

	do {
		CHECK_EQ(CALLER_IOCTL(&model->caller, asker(model, client), LIST, &args), 0);
		CHECK(args.out_count <= room - count);
		CHECK_EQ(copy_from_user(entries + count * entry_size, model->caller.array,
					args.out_count * entry_size), 0);
		count += args.out_count;
	} while (args.out_more);
	return count;
}

/* The pages that are charged to @client, or with NULL those that are clean; merged. */
void model_list_ranges(struct model *model, const struct model_client *client,
		       struct model_ranges *set)
{
	struct devmempool_range_entry *entry, *entries = model->listing;
	struct kunit *test = model->test;
	unsigned int count;
	u64 end = 0;

	count = model_list(model, client, DEVMEMPOOL_LIST_RANGES, entries, sizeof(*entries),
			   CALLER_ARRAY_BYTES / sizeof(*entries));
	set->count = 0;
	for_each_of(entry, entries, count) {
		CHECK(entry->address >= end);
		end = entry->address + entry->length;
		model_ranges_add(model, set, (struct model_range){ entry->address, entry->length });
	}
	model_ranges_merge(set);
}

/* Brings the model's copy of the segments up to date. */
void model_list_segments(struct model *model)
{
	unsigned int before = model->nr_segments;

	if (!model->grows)
		return;
	read_segments(model);
	model->seen->region_grew += model->nr_segments > before;
	model->seen->region_shrank += model->nr_segments < before;
}

/* The device address at @offset, or 0 if the region has no memory there at present. */
u64 model_address(struct model *model, u64 offset)
{
	const struct devmempool_extent *segment;

	model_list_segments(model);
	model_for_each_segment(segment, model)
		if (offset - segment->offset < segment->length)
			return segment->address + offset - segment->offset;
	return 0;
}

/* Takes back all idle memory, in every way that the ABI has. */
void model_reclaim(struct model *model)
{
	struct devmempool_clients everyone = {};
	struct devmempool_recycle all = {};
	struct kunit *test = model->test;
	struct model_client *client;

	for_each_with(client, model->clients, file)
		CHECK_EQ(CALL(model, client, RECYCLE, &all), 0);
	rig_settle();
	CHECK_EQ(ADMIN_CALL(model, RECLAIM, &everyone), 0);
	rig_settle();
}
