// SPDX-License-Identifier: MIT
// The peer: the Vulkan Memory Allocator's virtual block, which needs no GPU, with our default unit.
#define VMA_IMPLEMENTATION
#define VMA_STATIC_VULKAN_FUNCTIONS 0
#include <err.h>
#include <vector>
#include <vk_mem_alloc.h>

#include "trace.h"

struct Peer {
	VmaVirtualBlock block;
	std::vector<VmaVirtualAllocation> seats;
};

void *vma_open(const trace *trace, uint64_t size)
{
	VmaVirtualBlockCreateInfo info = {};
	Peer *peer = new Peer;

	info.size = size;
	if (vmaCreateVirtualBlock(&info, &peer->block))
		errx(2, "VMA cannot make a virtual block");
	peer->seats.resize(trace->seats);
	return peer;
}

void vma_play(void *context, const trace *trace)
{
	Peer *peer = static_cast<Peer *>(context);
	VmaVirtualAllocation *seats = peer->seats.data();
	VmaVirtualAllocationCreateInfo request = {};
	VkDeviceSize offset;

	request.alignment = 512;
	for (const event *at = trace->events, *end = at + trace->count; at < end; at++) {
		request.size = (at->size + 511) & ~511ULL;
		if (!at->size)
			vmaVirtualFree(peer->block, seats[at->seat]);
		else if (vmaVirtualAllocate(peer->block, &request, &seats[at->seat], &offset))
			errx(2, "VMA has no room");
	}
}
