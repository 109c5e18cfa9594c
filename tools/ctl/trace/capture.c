// SPDX-License-Identifier: MIT
/* What PyTorch saw happen at addresses, on any device and in any order, made into a trace. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "trace/reader.h"

static void name_device(char name[TRACE_DEVICE_SIZE], u32 type, u32 index)
{
	/* By c10::DeviceType. */
	static const char * const types[] = {
		[TORCH_CUDA] = "cuda", [6] = "hip", [12] = "xpu", [13] = "mps", [15] = "hpu",
		[19] = "mtia", [20] = "privateuseone",
	};

	if (type == TORCH_CPU)
		snprintf(name, TRACE_DEVICE_SIZE, "cpu");
	else if (type < ARRAY_SIZE(types) && types[type])
		snprintf(name, TRACE_DEVICE_SIZE, "%s:%u", types[type], index);
	else
		snprintf(name, TRACE_DEVICE_SIZE, "type%u:%u", type, index);
}

bool capture_add(struct reader *reader, struct sighting sighting, u32 device_type, u32 device_index)
{
	struct capture *capture = &reader->capture;
	char name[TRACE_DEVICE_SIZE];

	name_device(name, device_type, device_index);
	while (sighting.device < capture->device_count &&
	       strcmp(capture->devices[sighting.device], name))
		sighting.device++;
	if (sighting.device == CAPTURE_MAX_DEVICES)
		return lines_fail(reader->lines, "more than the limit of %d devices",
				  CAPTURE_MAX_DEVICES);
	if (sighting.device == capture->device_count)
		strcpy(capture->devices[capture->device_count++], name);
	if (!reader_has_room(reader, capture->count + 1))
		return false;
	sighting.order = capture->count;
	*APPEND(capture->sightings, capture->count) = sighting;
	return true;
}

/* "cuda:1" goes by "cuda" and by "1" too. With no wish, any device will do but the CPU. */
static bool is_wanted(const char *name, const char *wish)
{
	const char *colon = strchr(name, ':');

	if (!wish)
		return colon;
	return !strcasecmp(name, wish) || (colon && !strcmp(colon + 1, wish)) ||
	       (colon && strlen(wish) == (size_t)(colon - name) &&
		!strncasecmp(name, wish, colon - name));
}

static bool choose_device(struct reader *reader, u32 *chosen)
{
	const struct capture *capture = &reader->capture;
	char list[256] = "";
	u32 matches = 0;

	*chosen = 0;
	for (u32 i = 0; i < capture->device_count; i++) {
		size_t length = strlen(list);

		snprintf(list + length, sizeof(list) - length, "%s%s", i ? ", " : "",
			 capture->devices[i]);
		if (is_wanted(capture->devices[i], reader->device)) {
			*chosen = i;
			matches++;
		}
	}
	if (matches == 1 || (!matches && !reader->device))
		return true;
	if (!matches)
		return lines_fail(reader->lines, "no events of device '%.40s': it has %s",
				  reader->device, list);
	return lines_fail(reader->lines, "it has the devices %s: pick one with --device", list);
}

static int by_time(const void *left, const void *right)
{
	const struct sighting *a = left, *b = right;

	return (a->time > b->time) - (a->time < b->time) ?: compare_u64(a->order, b->order);
}

static bool add_event(struct reader *reader, const struct sighting *sighting)
{
	u32 block = idmap_remove(&reader->live, sighting->address);
	struct trace *trace = reader->trace;
	u32 stream;

	reader->lines->number = sighting->line;
	if (block != IDMAP_NONE) {
		trace_add_free(trace, block, trace->blocks[block].stream, sighting->line);
		trace->added_frees += !sighting->is_free;
	} else {
		trace->dropped_frees += sighting->is_free;
	}
	if (!sighting->is_free)
		idmap_add(&reader->live, sighting->address, trace->block_count);
	return sighting->is_free || (reader_has_room(reader, trace->event_count + 1) &&
				     reader_stream_index(reader, sighting->stream, &stream) &&
				     reader_allocate(reader, sighting->size, stream));
}

void capture_to_events(struct reader *reader, const char *if_empty)
{
	struct capture *capture = &reader->capture;
	u32 device;

	reader->lines->number = 0;
	if (!capture->count)
		lines_fail(reader->lines, "%s", if_empty);
	if (reader->lines->error[0] || !choose_device(reader, &device))
		return;
	strcpy(reader->trace->device, capture->devices[device]);
	qsort(capture->sightings, capture->count, sizeof(*capture->sightings), by_time);
	for (size_t i = 0; i < capture->count; i++)
		if (capture->sightings[i].device == device &&
		    !add_event(reader, &capture->sightings[i]))
			return;
}
