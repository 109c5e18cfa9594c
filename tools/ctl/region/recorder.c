// SPDX-License-Identifier: MIT
#include <errno.h>
#include <stdlib.h>

#include "cli/message.h"
#include "region/recorder.h"
#include "trace/write.h"

#define DRAIN_EVENTS	4096

struct recorded {
	u64 id;
	u64 size;
	u32 stream;
	u32 next_vacant;
};

static u64 block_key(u64 client, u64 handle)
{
	return scramble(client) ^ handle;
}

static u32 stream_of(struct recorder *recorder, const struct devmempool_event *event)
{
	/* Stream IDs are unique, except that every client has a stream 0. */
	u64 key = event->stream ?: ~event->client;
	u32 stream = idmap_find(&recorder->streams, key);

	if (stream == IDMAP_NONE) {
		stream = recorder->stream_count++;
		idmap_add(&recorder->streams, key, stream);
	}
	return stream;
}

static void note_free(struct recorder *recorder, u64 client, u64 handle)
{
	u32 index = idmap_remove(&recorder->live, block_key(client, handle));
	struct recorded *block;

	if (index == IDMAP_NONE)
		return;
	block = &recorder->blocks[index];
	write_free(recorder->out, block->id, block->stream);
	recorder->frees++;
	recorder->requested -= block->size;
	*block = (struct recorded){ .next_vacant = recorder->vacant };
	recorder->vacant = index;
}

static void note_allocation(struct recorder *recorder, const struct devmempool_event *event)
{
	struct recorded block = {
		.id = recorder->allocations,
		.size = event->length,
		.stream = stream_of(recorder, event),
	};
	u64 key = block_key(event->client, event->handle);
	u32 index;

	/* A block allocated as the recording began may be both listed and in an event. */
	if (idmap_find(&recorder->live, key) != IDMAP_NONE)
		return;
	if (recorder->vacant == IDMAP_NONE) {
		recorder->vacant = recorder->block_count;
		APPEND(recorder->blocks, recorder->block_count)->next_vacant = IDMAP_NONE;
	}
	index = recorder->vacant;
	idmap_add(&recorder->live, key, index);
	recorder->vacant = recorder->blocks[index].next_vacant;
	recorder->blocks[index] = block;
	write_allocation(recorder->out, block.id, block.size, block.stream);
	recorder->allocations++;
	recorder->requested += block.size;
	recorder->peak_requested = max_u64(recorder->peak_requested, recorder->requested);
}

static void note_event(struct recorder *recorder, const struct devmempool_event *event)
{
	if (event->type == DEVMEMPOOL_EVENT_LOST) {
		fprintf(recorder->out, "# %llu events were lost here\n", event->length);
		recorder->lost += event->length;
	}
	/* A trace has no resize, so that is a free and an allocation. */
	if (event->type == DEVMEMPOOL_EVENT_FREE || event->type == DEVMEMPOOL_EVENT_RESIZE)
		note_free(recorder, event->client, event->handle);
	if (event->type == DEVMEMPOOL_EVENT_ALLOC || event->type == DEVMEMPOOL_EVENT_RESIZE)
		note_allocation(recorder, event);
}

static int by_handle(const void *left, const void *right)
{
	const struct devmempool_range_entry *a = left, *b = right;

	return compare_u64(a->handle, b->handle);
}

static void note_live_blocks(struct recorder *recorder, u64 client)
{
	struct devmempool_range_entry *ranges;
	size_t count =
		node_list(recorder->node, DEVMEMPOOL_LIST_BLOCKS, client, 0, &ranges);
	struct devmempool_event event = { .client = client };

	qsort(ranges, count, sizeof(*ranges), by_handle);
	for (size_t i = 0; i < count; i++) {
		if (ranges[i].state == DEVMEMPOOL_STATE_LIVE &&
		    ranges[i].kind != DEVMEMPOOL_KIND_IMPORTED)
			event.length += ranges[i].length;
		if (!event.length || (i + 1 < count && ranges[i + 1].handle == ranges[i].handle))
			continue;
		event.handle = ranges[i].handle;
		event.stream = ranges[i].stream;
		note_allocation(recorder, &event);
		event.length = 0;
	}
	free(ranges);
}

void recorder_start(struct recorder *recorder, u32 pid, u32 capacity)
{
	struct devmempool_record request = {
		.size = sizeof(request), .pid = pid, .capacity = capacity
	};
	int error = module_call(recorder->node->fd, DEVMEMPOOL_IOC_RECORD, &request);
	struct devmempool_client_entry *clients;
	size_t count;

	if (error == ENOENT || error == ESRCH)
		die(EXIT_NEGATIVE, "there is no process %u", pid);
	if (error == EMFILE)
		die(EXIT_REFUSED, "the region has as many recordings as it can take: end one");
	if (error)
		die_of_call("record", error);
	recorder->vacant = IDMAP_NONE;
	count = node_list(recorder->node, DEVMEMPOOL_LIST_CLIENTS, 0, 0, &clients);
	for (size_t i = 0; i < count; i++)
		if ((!pid || clients[i].owner.pid == pid) &&
		    !(clients[i].flags & DEVMEMPOOL_ENTRY_ENDED))
			note_live_blocks(recorder, clients[i].owner.client);
	free(clients);
	recorder->earlier = recorder->allocations;
	if (recorder->earlier)
		fputs("# the blocks above were live at the start; their sizes are rounded up\n",
		      recorder->out);
}

bool recorder_drain(struct recorder *recorder)
{
	static struct devmempool_event events[DRAIN_EVENTS];
	struct devmempool_list list = {
		.size = sizeof(list),
		.flags = DEVMEMPOOL_SCOPE_REGION,
		.entries = (uintptr_t)events,
		.table = DEVMEMPOOL_LIST_EVENTS,
		.entry_size = sizeof(*events),
		.capacity = ARRAY_SIZE(events),
	};
	int error = module_call(recorder->node->fd, DEVMEMPOOL_IOC_LIST, &list);

	/* What has been recorded of a region that has gone is still worth keeping. */
	if (error == ENODEV)
		return false;
	if (error)
		die_of_call("read the events", error);
	for (u32 i = 0; i < list.out_count; i++)
		note_event(recorder, &events[i]);
	return list.out_count;
}

void recorder_release(struct recorder *recorder)
{
	idmap_release(&recorder->live);
	idmap_release(&recorder->streams);
	free(recorder->blocks);
}
