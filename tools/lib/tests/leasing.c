// SPDX-License-Identifier: MIT
#include "leasing.h"

struct client leasing_client(const char *node)
{
	if (!uses_shared_page() || maps_each_block())
		skip("this pool has no leases");
	CHECK_SYS(setenv("DEVMEMPOOL_LEASE", "always", 1));
	return client_start(node);
}

void warm(struct dmp_stream *stream, uint64_t size)
{
	for (int i = 0; i < 3; i++)
		drop(TAKE(stream, size));
}

bool is_coherent(const struct client *client)
{
	return MUST(client->fd, INFO).out_capabilities & DEVMEMPOOL_CAP_COHERENT;
}

struct dmp_block take_leased(const struct client *client, uint64_t size)
{
	unsigned long calls = !is_coherent(client);
	struct dmp_block block;

	warm(client->stream, size);
	calls += ioctls_made;
	block = TAKE(client->stream, size);
	CHECK_EQ(ioctls_made, calls);
	return block;
}

static __thread unsigned long ioctls_before;

static int overlook_sync(unsigned int command, void *arg, int result)
{
	(void)arg;
	ioctls_before += command == DEVMEMPOOL_IOC_SYNC;
	return result;
}

void start_counting(const struct client *client)
{
	after_ioctl = is_coherent(client) ? NULL : overlook_sync;
	ioctls_before = ioctls_made;
}

unsigned long stop_counting(void)
{
	after_ioctl = NULL;
	return ioctls_made - ioctls_before;
}
