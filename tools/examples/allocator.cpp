// SPDX-License-Identifier: MIT
// Standard containers in device memory, through a std::pmr::memory_resource.
#include <devmempool.h>

#include <iostream>
#include <memory>
#include <memory_resource>
#include <numeric>
#include <stdexcept>
#include <vector>

#include "edu.h"

namespace {

template <typename T> T must(T result)
{
	bool failed;

	if constexpr (std::is_pointer_v<T>)
		failed = !result;
	else
		failed = result < 0;
	if (failed)
		throw std::runtime_error(dmp_last_error());
	return result;
}

class stream_resource : public std::pmr::memory_resource {
public:
	explicit stream_resource(dmp_stream *stream) : stream_(stream) {}

	// Hands a vector to the device, and returns its address there.
	template <typename T> uint64_t to_device(const std::pmr::vector<T> &vector)
	{
		uint64_t dev;

		sync(vector, DMP_TO_DEVICE);
		must(dmp_lookup(dmp_stream_pool(stream_), vector.data(), nullptr, &dev));
		return dev;
	}

	template <typename T> void sync(const std::pmr::vector<T> &vector, dmp_direction direction)
	{
		must(dmp_sync_pointer(dmp_stream_pool(stream_), vector.data(),
				      vector.size() * sizeof(T), direction));
	}

private:
	void *do_allocate(size_t bytes, size_t alignment) override
	{
		if (void *pointer = dmp_aligned_alloc(stream_, alignment, bytes))
			return pointer;
		throw std::bad_alloc();
	}

	void do_deallocate(void *pointer, size_t, size_t) override
	{
		dmp_free_pointer(stream_, pointer);
	}

	bool do_is_equal(const memory_resource &other) const noexcept override
	{
		return this == &other;
	}

	dmp_stream *stream_;
};

} // namespace

int main()
try {
	std::unique_ptr<dmp_pool, decltype(&dmp_close)> pool(must(dmp_open(nullptr)), dmp_close);
	dmp_stream *stream = must(dmp_stream_create(pool.get()));
	stream_resource memory(stream);
	std::pmr::vector<float> source(1000, &memory), target(source.size(), &memory);
	edu device;

	std::iota(source.begin(), source.end(), 1.0f);
	uint64_t from = memory.to_device(source), to = memory.to_device(target);
	int64_t point = must(dmp_submit(stream));
	if (edu_open(&device) || edu_copy(&device, to, from, source.size() * sizeof(float)))
		throw std::runtime_error("edu failed; run this through tools/vm/run");
	must(dmp_complete(stream, point));
	edu_close(&device);

	memory.sync(target, DMP_FROM_DEVICE);
	if (target != source)
		throw std::runtime_error("the vectors differ");
	std::cout << "edu copied a std::pmr::vector of " << target.size() << " floats\n";
	return 0;
} catch (const std::exception &error) {
	std::cerr << error.what() << '\n';
	return 1;
}
