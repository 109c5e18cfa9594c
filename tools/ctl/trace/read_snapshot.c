// SPDX-License-Identifier: MIT
/* The "device_traces" of a PyTorch memory snapshot. */
#include <string.h>

#include "trace/pickle.h"
#include "trace/reader.h"

/* One value can be named any number of times, so a small pickle could otherwise take hours. */
#define MAX_ENTRIES	PICKLE_MAX_VALUES
#define MAX_KEYS	64

static const char no_history[] =
	"no allocations: call torch.cuda.memory._record_memory_history() before the work";

static bool read_entry(struct reader *reader, const struct pickle *pickle,
		       const struct pickle_value *entry, u32 device)
{
	struct sighting sighting = { .line = reader->lines->number };
	const struct pickle_value *action, *address, *size, *stream;

	if (entry->type != PICKLE_DICT || entry->count > 2 * MAX_KEYS)
		return lines_fail(reader->lines, "this is not an entry of a memory snapshot");
	action = pickle_get(pickle, entry, "action", PICKLE_TEXT);
	/* Not "free_completed": the wait for the device is what --lag stands for. */
	sighting.is_free = action && (!strcmp(action->text, "free_requested") ||
				      !strcmp(action->text, "free"));
	if (!sighting.is_free && (!action || strcmp(action->text, "alloc")))
		return true;
	address = pickle_get(pickle, entry, "addr", PICKLE_NUMBER);
	size = pickle_get(pickle, entry, "size", PICKLE_NUMBER);
	stream = pickle_get(pickle, entry, "stream", PICKLE_NUMBER);
	if (!address || !size)
		return lines_fail(reader->lines,
				  "'%s' is missing, or not a whole number of 0 or more",
				  address ? "size" : "addr");
	sighting.address = address->number;
	sighting.size = size->number;
	sighting.stream = stream ? stream->number : 0;
	return capture_add(reader, sighting, TORCH_CUDA, device);
}

static bool read_devices(struct reader *reader, const struct pickle *pickle,
			 const struct pickle_value *devices)
{
	u32 visited = 0;

	for (u32 device = 0; device < devices->count; device++) {
		const struct pickle_value *entries = pickle_item(pickle, devices, device);

		reader->lines->number = 0;
		if (entries->type != PICKLE_LIST)
			return lines_fail(reader->lines, "'device_traces' is not a list of lists");
		if (entries->count > MAX_ENTRIES - visited)
			return lines_fail(reader->lines, "more than the limit of %u entries",
					  MAX_ENTRIES);
		visited += entries->count;
		while (reader->lines->number < entries->count)
			if (!read_entry(reader, pickle,
					pickle_item(pickle, entries, reader->lines->number++),
					device))
				return false;
	}
	return true;
}

void read_snapshot(struct reader *reader)
{
	const struct pickle_value *root, *devices;
	struct pickle pickle;

	reader->trace->format = "snapshot";
	reader->lines->place = "entry";
	root = pickle_read(&pickle, reader->lines);
	devices = root ? pickle_get(&pickle, root, "device_traces", PICKLE_LIST) : NULL;
	if (devices)
		read_devices(reader, &pickle, devices);
	else
		lines_fail(reader->lines, "the pickle has no 'device_traces': %s",
			   "save one with torch.cuda.memory._dump_snapshot()");
	pickle_release(&pickle);
	capture_to_events(reader, no_history);
}
