// SPDX-License-Identifier: MIT
// An OrtAllocator for CPU memory. It is C++ because it must throw.
#include <cstdint>
#include <stdexcept>
#include <string>

#include <onnxruntime_c_api.h>

#include "dmp_adapter.h"

namespace {

const OrtApi *api()
{
	return OrtGetApiBase()->GetApi(ORT_API_VERSION);
}

// On arm64 its int8 kernels read past the end of a tensor, so its own allocator pads too.
constexpr size_t padding = 64;

// ONNX Runtime would write through a NULL. It turns an exception into the call's status.
void *allocate(OrtAllocator *, size_t size)
{
	size_t padded = size < SIZE_MAX - padding ? size + padding : SIZE_MAX;
	void *pointer = dmp_adapter_alloc("onnxruntime", padded, 0);

	if (!pointer)
		throw std::runtime_error(std::string("devmempool: ") + dmp_last_error());
	return pointer;
}

struct pool_allocator : OrtAllocator {
	OrtMemoryInfo *info = nullptr;
	OrtStatus *status;

	pool_allocator() : OrtAllocator()
	{
		version = ORT_API_VERSION;
		Alloc = allocate;
		Reserve = allocate;
		Free = [](OrtAllocator *, void *pointer) { dmp_adapter_free(pointer); };
		Info = [](const OrtAllocator *self) -> const OrtMemoryInfo * {
			return static_cast<const pool_allocator *>(self)->info;
		};
		status = api()->CreateCpuMemoryInfo(OrtDeviceAllocator, OrtMemTypeDefault, &info);
	}
};

} // namespace

OrtStatus *dmp_onnxruntime_allocator(OrtAllocator **allocator)
{
	static pool_allocator the_one;

	if (the_one.status)
		return api()->CreateStatus(ORT_FAIL, api()->GetErrorMessage(the_one.status));
	if (!dmp_adapter_stream())
		return api()->CreateStatus(ORT_FAIL, dmp_last_error());
	*allocator = &the_one;
	return nullptr;
}
