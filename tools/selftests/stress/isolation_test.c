// SPDX-License-Identifier: MIT
/*
 * Alice leaves her mark in a region, and keeps some way of looking at it. Bob,
 * another uid in another process, then takes all that he can and marks it.
 * Neither may ever see the other's mark.
 */
#include <linux/dma-heap.h>
#include <sys/stat.h>
#include <sys/uio.h>

#include "common/mark.h"

#define SIZE		(256 * KIB)
#define ALICES		0xa1
#define BOBS		0xb0
#define HEAP_NAME	"isolation"
#define HEAP_NODE	"/dev/dma_heap/" HEAP_NAME
#define SECRET		"alices-secret"

enum { ALICE_IS_READY = 1, BOB_HAS_MARKED, ALICE_HAS_LOOKED };

static const char *node;
static int *steps;
static int fd;
static uint8_t *base;

static void log_in(uid_t uid)
{
	become_user(uid);
	fd = client_open(node);
	base = map_region(fd);
}

/* Called by Alice between leaving her marks and looking for Bob's. */
static void let_bob_in(void)
{
	step_reach(steps, ALICE_IS_READY);
	step_await(steps, BOB_HAS_MARKED);
}

/* A way for Bob to get exactly @length bytes of the region. */
typedef uint8_t *route(uint64_t length);

static uint8_t *by_expandable_block(uint64_t length)
{
	struct devmempool_block block = ALLOC(fd, .kind = DEVMEMPOOL_KIND_EXPANDABLE, .reserve = SIZE);

	MUST(fd, RESIZE, .handle = block.handle, .length = length, .deadline = now() + PATIENCE);
	return map_range(fd, block.offset, length);
}

static uint8_t *by_scattered_block(uint64_t length)
{
	return map_range(fd, ALLOC(fd, .length = length, .flags = DEVMEMPOOL_ALLOC_SCATTER,
				   .deadline = now() + PATIENCE).offset, length);
}

static uint8_t *by_plain_block(uint64_t length)
{
	return base + ALLOC(fd, .length = length).offset;
}

static uint8_t *by_device_only_block(uint64_t length)
{
	return base + ALLOC(fd, .stream = stream_create(fd), .length = length,
			    .flags = DEVMEMPOOL_ALLOC_DEVICE_ONLY).offset;
}

static uint8_t *by_fixed_pool(uint64_t length)
{
	MUST(fd, FIX, .length = length);
	return by_plain_block(length);
}

static uint8_t *by_the_rest_of_a_small_blocks_pages(uint64_t length)
{
	for (uint64_t at = 0; at < length; at += PAGE)
		ALLOC(fd, .length = 1, .alignment = PAGE);
	return base;
}

static int heap_buffer(uint64_t length)
{
	struct dma_heap_allocation_data arg = { .len = length, .fd_flags = O_RDWR };
	int heap = CHECK_SYS(open(HEAP_NODE, O_RDONLY));

	CHECK_SYS(ioctl(heap, DMA_HEAP_IOCTL_ALLOC, &arg));
	close(heap);
	return arg.fd;
}

static uint8_t *by_heap(uint64_t length)
{
	return map_range(heap_buffer(length), 0, length);
}

static void set_up(void)
{
	node = REGION(.length = SIZE, .min_segment = SIZE, .heap = HEAP_NAME);
	CHECK_SYS(chmod(HEAP_NODE, 0666));
}

/* @kept is how much Alice is entitled to keep from Bob. */
static void meet(void (*alice)(void), uint64_t kept, route *take)
{
	struct devmempool_block more;
	pid_t alices, bobs;

	steps = steps_create();
	IN_CHILD(alices) {
		log_in(ALICE);
		alice();
		step_reach(steps, ALICE_HAS_LOOKED);
	}
	IN_CHILD(bobs) {
		uint8_t *memory;

		step_await(steps, ALICE_IS_READY);
		log_in(BOB);
		memory = take(SIZE - kept);
		CHECK_FILLED(memory, SIZE - kept, 0);
		memset(memory, BOBS, SIZE - kept);
		CHECK(TRY_ALLOC(fd, &more, .length = PAGE) < 0);
		for (uint64_t at = 0; at < SIZE; at += PAGE)
			mark_probe(base + at, BOBS);
		step_reach(steps, BOB_HAS_MARKED);
		step_await(steps, ALICE_HAS_LOOKED);
		CHECK_FILLED(memory, SIZE - kept, BOBS);
	}
	child_join(alices);
	child_join(bobs);
	check_region_whole(node);
}

static struct devmempool_block marked_block(uint64_t length)
{
	struct devmempool_block block = ALLOC(fd, .length = length, .label = PTR(SECRET),
					      .flags = DEVMEMPOOL_ALLOC_EXPORTABLE);

	memset(base + block.offset, ALICES, length);
	return block;
}

static void check_out_of_reach(uint8_t *memory, uint64_t length)
{
	for (uint64_t at = 0; at < length; at += PAGE)
		CHECK(gives_sigbus(memory + at));
}

static void end_client(void)
{
	CHECK_SYS(munmap(base, SIZE));
	CHECK_SYS(close(fd));
}

static void alice_keeps_her_pointer(void)
{
	block_free(fd, marked_block(SIZE).handle);
	let_bob_in();
	check_out_of_reach(base, SIZE);
}

TEST(fresh_blocks_of_every_kind_and_old_pointers)
{
	route *routes[] = { by_plain_block, by_device_only_block, by_expandable_block, by_fixed_pool,
			    by_the_rest_of_a_small_blocks_pages, by_heap };

	set_up();
	for (size_t i = 0; i < ARRAY_SIZE(routes); i++) {
		context("route %zu", i);
		meet(alice_keeps_her_pointer, 0, routes[i]);
	}
}

static void alice_moves_and_doubles_her_mapping(void)
{
	uint64_t handle = marked_block(SIZE).handle;
	uint8_t *copy = map_region(fd), *moved = shared_memory(SIZE);
	uint8_t *locked = mmap(NULL, PAGE, PROT_READ | PROT_WRITE,
			       MAP_SHARED | MAP_LOCKED | MAP_POPULATE, fd, SIZE / 2);

	CHECK(locked != MAP_FAILED);
	CHECK_FILLED(copy, SIZE, ALICES);
	CHECK(mremap(base, SIZE, SIZE, MREMAP_MAYMOVE | MREMAP_FIXED, moved) == moved);
	CHECK_SYS(mprotect(moved, SIZE / 2, PROT_NONE));
	block_free(fd, handle);
	close(fd);
	let_bob_in();
	CHECK_SYS(mprotect(moved, SIZE / 2, PROT_READ | PROT_WRITE));
	check_out_of_reach(copy, SIZE);
	check_out_of_reach(moved, SIZE);
	check_out_of_reach(locked, PAGE);
}

TEST(moved_second_and_locked_mappings)
{
	set_up();
	meet(alice_moves_and_doubles_her_mapping, 0, by_plain_block);
}

static void alice_forks(void)
{
	uint64_t handle = marked_block(SIZE).handle;
	int *child_steps = steps_create();
	pid_t pid;

	IN_CHILD(pid) {
		close(fd);
		CHECK_FILLED(base, SIZE, ALICES);
		step_reach(child_steps, 1);
		step_await(steps, BOB_HAS_MARKED);
		check_out_of_reach(base, SIZE);
	}
	step_await(child_steps, 1);
	block_free(fd, handle);
	end_client();
	let_bob_in();
	child_join(pid);
}

TEST(forked_children)
{
	set_up();
	meet(alice_forks, 0, by_plain_block);
}

static void alice_asks_the_kernel_to_read(void)
{
	int memory = CHECK_SYS(open("/proc/self/mem", O_RDWR)), pipe_ends[2];
	uint8_t byte;

	block_free(fd, marked_block(SIZE).handle);
	let_bob_in();
	CHECK_SYS(pipe(pipe_ends));
	CHECK_SYS_ERR(pread(memory, &byte, 1, PTR(base)), EIO);
	CHECK_SYS_ERR(pwrite(memory, &byte, 1, PTR(base)), EIO);
	CHECK_SYS_ERR(write(pipe_ends[1], base, 1), EFAULT);
	CHECK_SYS_ERR(vmsplice(pipe_ends[1], &(struct iovec){ base, PAGE }, 1, 0), EFAULT);
}

TEST(system_calls_on_old_pointers)
{
	set_up();
	meet(alice_asks_the_kernel_to_read, 0, by_plain_block);
}

static void look_through_a_dmabuf(int dmabuf)
{
	uint8_t *memory = map_range(dmabuf, 0, SIZE / 4), *longer;

	memset(memory, ALICES, SIZE / 4);
	CHECK(mmap(NULL, SIZE / 2, PROT_READ, MAP_SHARED, dmabuf, 0) == MAP_FAILED);
	close(dmabuf);
	end_client();
	let_bob_in();
	CHECK_FILLED(memory, SIZE / 4, ALICES);
	longer = mremap(memory, SIZE / 4, SIZE, MREMAP_MAYMOVE);
	if (longer != MAP_FAILED)
		check_out_of_reach(longer + SIZE / 4, SIZE - SIZE / 4);
}

static void alice_keeps_a_dmabuf_mapped(void)
{
	uint64_t handle = marked_block(SIZE / 4).handle;

	marked_block(SIZE / 2);
	look_through_a_dmabuf(MUST(fd, EXPORT, .handle = handle).out_fd);
}

TEST(dmabuf_mappings)
{
	set_up();
	meet(alice_keeps_a_dmabuf_mapped, SIZE / 4, by_scattered_block);
}

static void alice_uses_the_heap(void)
{
	int spent = heap_buffer(SIZE);
	uint8_t *memory = map_range(spent, 0, SIZE);

	memset(memory, ALICES, SIZE);
	CHECK_SYS(munmap(memory, SIZE));
	close(spent);
	EVENTUALLY(!REGION_BYTES(fd, EXPORTED) && !REGION_BYTES(fd, LIVE));
	look_through_a_dmabuf(heap_buffer(SIZE / 4));
}

TEST(heap_buffers)
{
	set_up();
	meet(alice_uses_the_heap, SIZE / 4, by_scattered_block);
}

static void look_through_a_pin(int pipe_end)
{
	uint8_t page[PAGE];

	end_client();
	let_bob_in();
	CHECK_EQ(read(pipe_end, page, PAGE), PAGE);
	CHECK_FILLED(page, PAGE, ALICES);
}

static void alice_pins_a_page(void)
{
	look_through_a_pin(pin_page(base + marked_block(SIZE).offset + SIZE / 2));
}

TEST(pinned_pages)
{
	set_up();
	meet(alice_pins_a_page, PAGE, by_scattered_block);
}

static void alice_pins_a_page_through_a_dmabuf(void)
{
	int dmabuf = MUST(fd, EXPORT, .handle = marked_block(SIZE).handle).out_fd, pipe_ends[2];
	uint8_t *memory = map_range(dmabuf, 0, SIZE);

	CHECK_SYS(pipe(pipe_ends));
	/* A dma-buf's mapping may refuse pins. If so, pin the same page the other way. */
	if (vmsplice(pipe_ends[1], &(struct iovec){ memory, PAGE }, 1, 0) < 0)
		pipe_ends[0] = pin_page(base);
	CHECK_SYS(munmap(memory, SIZE));
	close(dmabuf);
	look_through_a_pin(pipe_ends[0]);
}

TEST(pages_pinned_through_a_dmabuf)
{
	set_up();
	meet(alice_pins_a_page_through_a_dmabuf, PAGE, by_scattered_block);
}

static void shrink(struct devmempool_block block, uint8_t *memory)
{
	memset(memory, ALICES, SIZE);
	MUST(fd, RESIZE, .handle = block.handle, .length = PAGE);
	let_bob_in();
	CHECK_FILLED(memory, PAGE, ALICES);
	check_out_of_reach(memory + PAGE, SIZE - PAGE);
}

static void alice_shrinks_a_plain_block(void)
{
	shrink(ALLOC(fd, .length = SIZE), base);
}

static void alice_shrinks_an_expandable_block(void)
{
	struct devmempool_block block = ALLOC(fd, .kind = DEVMEMPOOL_KIND_EXPANDABLE, .length = SIZE,
					      .reserve = SIZE);

	shrink(block, map_range(fd, block.offset, SIZE));
}

TEST(shrunk_blocks)
{
	set_up();
	meet(alice_shrinks_a_plain_block, PAGE, by_plain_block);
	meet(alice_shrinks_an_expandable_block, PAGE, by_scattered_block);
}

static void alice_frees_a_scattered_block(void)
{
	struct devmempool_block quarters[4], block;
	uint8_t *memory;

	for (int i = 0; i < 4; i++)
		quarters[i] = marked_block(SIZE / 4);
	for (int i = 0; i < 4; i++)
		if (quarters[i].offset / (SIZE / 4) % 2)
			block_free(fd, quarters[i].handle);
	block = ALLOC(fd, .length = SIZE / 2, .flags = DEVMEMPOOL_ALLOC_SCATTER);
	CHECK_EQ(block.kind, DEVMEMPOOL_KIND_SCATTERED);
	memory = map_range(fd, block.offset, block.length);
	memset(memory, ALICES, block.length);
	block_free(fd, block.handle);
	let_bob_in();
	check_out_of_reach(memory, block.length);
}

TEST(scattered_blocks)
{
	set_up();
	meet(alice_frees_a_scattered_block, SIZE / 2, by_scattered_block);
}

static void check_tells_nothing(const void *report, size_t length, uint64_t session)
{
	CHECK(!memmem(report, length, SECRET, strlen(SECRET)));
	CHECK(!memmem(report, length, &session, sizeof(session)));
}

static void bob_reads_every_report(uint64_t alices_client, uint64_t session)
{
	static uint8_t report[64 * KIB];
	struct devmempool_event events[16];
	struct devmempool_block refused;

	/* His own failure names its culprits, who are Alice's. */
	CHECK_ERR(TRY_ALLOC(fd, &refused, .length = SIZE / 2), ENOBUFS);
	for (uint32_t table = 0; table < DEVMEMPOOL_LIST_EVENTS; table++) {
		struct devmempool_list list = ARG(LIST, .table = table, .entries = PTR(report),
						  .entry_size = 2048, .capacity = sizeof(report) / 2048);

		context("table %u", table);
		list.client = alices_client;
		CHECK(CALL(fd, LIST, &list) < 0);
		list.client = 0;
		list.flags = DEVMEMPOOL_SCOPE_REGION;
		if (!CALL(fd, LIST, &list) && table == DEVMEMPOOL_LIST_FAILURES)
			CHECK_EQ(list.out_count, 1);
		check_tells_nothing(report, sizeof(report), session);
	}
	CHECK_EQ(LIST(fd, EVENTS, events, OF_REGION), 0);
	CHECK(TRY(fd, STATS, .client = alices_client) < 0);
	CHECK(TRY(fd, RECLAIM, .client = alices_client) < 0);
	CHECK_ERR(TRY(fd, SESSION_FREE, .session = session), ENOENT);
}

TEST(reports)
{
	uint64_t *alices_client = shared_memory(sizeof(uint64_t)), session = 0x5ec2e75ec2e7ULL;
	struct devmempool_block quarters[4], refused;
	pid_t bobs;

	set_up();
	steps = steps_create();
	IN_CHILD(bobs) {
		log_in(BOB);
		MUST(fd, RECORD);
		step_reach(steps, 1);
		step_await(steps, 2);
		bob_reads_every_report(*alices_client, session);
	}
	step_await(steps, 1);
	CHECK_OK(write_text("/proc/self/comm", SECRET));
	fd = client_open_as(node, ALICE);
	*alices_client = MUST(fd, INFO).out_client;
	for (int i = 0; i < 4; i++)
		quarters[i] = ALLOC(fd, .length = SIZE / 4, .label = PTR(SECRET), .session = session);
	CHECK_ERR(TRY_ALLOC(fd, &refused, .length = PAGE, .label = PTR(SECRET)), ENOSPC);
	for (int i = 0; i < 4; i++)
		if (quarters[i].offset / (SIZE / 4) % 2)
			block_free(fd, quarters[i].handle);
	step_reach(steps, 2);
	child_join(bobs);
}
