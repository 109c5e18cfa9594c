// SPDX-License-Identifier: MIT
/* Records come in chunks, which are mapped so that only the pages in use cost memory. */
#include <sys/mman.h>

#include "record.h"

#define CHUNK_BYTES	(RECORDS_PER_CHUNK * sizeof(struct record))

struct record *dmpi_add_records(struct dmp_pool *pool, uint64_t handle)
{
	struct record **place = &pool->records[DEVMEMPOOL_HANDLE_SLOT(handle) >> RECORD_CHUNK_BITS];
	struct record *chunk, *none = NULL;

	chunk = mmap(NULL, CHUNK_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (chunk != MAP_FAILED && !__atomic_compare_exchange_n(place, &none, chunk, false,
								__ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST))
		munmap(chunk, CHUNK_BYTES);
	return record_at(pool, handle);
}

void dmpi_free_records(struct dmp_pool *pool)
{
	for (unsigned int i = 0; i < RECORD_CHUNKS; i++)
		if (pool->records[i])
			munmap(pool->records[i], CHUNK_BYTES);
}
