// SPDX-License-Identifier: MIT
// PyTorch's CPU allocator.
//
// Once in place it stays, and passes requests on while it is off. oneDNN frees through whichever
// allocator is current, so putting the old one back would hand a block to free().
#include <atomic>
#include <cstring>

#include <c10/core/CPUAllocator.h>

#include "dmp_adapter.h"

namespace {

std::atomic<const char *> current_label;
c10::Allocator *previous;

void release(void *pointer)
{
	// First, since another thread may have the address as soon as it is free.
	c10::profiledCPUMemoryReporter().Delete(pointer);
	dmp_adapter_free(pointer);
}

void release_raw(void *pointer)
{
	uint64_t dev;

	if (dmp_adapter_address(pointer, &dev) == -ENOENT)
		previous->raw_deallocate(pointer);
	else
		release(pointer);
}

c10::DataPtr take(size_t size)
{
	const char *label = current_label;

	if (!label || !size)
		return previous->allocate(size);

	void *pointer = dmp_adapter_alloc(label, size, 0);

	TORCH_CHECK_WITH(OutOfMemoryError, pointer, "devmempool: ", dmp_last_error());
	c10::profiledCPUMemoryReporter().New(pointer, size);
	return { pointer, pointer, release, c10::Device(c10::DeviceType::CPU) };
}

// Later versions dropped the const from allocate() and added copy_data(). This serves both.
struct pool_allocator final : c10::Allocator {
	c10::DataPtr allocate(size_t size) { return take(size); }
	c10::DataPtr allocate(size_t size) const { return take(size); }
	void copy_data(void *to, const void *from, size_t size) const { memcpy(to, from, size); }
	c10::DeleterFnPtr raw_deleter() const override { return release_raw; }
};

bool install()
{
	previous = c10::GetCPUAllocator();
	// Never deleted: tensors are still freed while the process exits.
	c10::SetCPUAllocator(new pool_allocator, UINT8_MAX);
	return true;
}

} // namespace

void dmp_torch_use(const char *label)
{
	[[maybe_unused]] static bool installed = install();

	current_label = label;
}
