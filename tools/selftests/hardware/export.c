// SPDX-License-Identifier: MIT
/* Blocks as dma-bufs, on whichever set-up $SETUP names. The importer is a second region. */
#include <linux/dma-buf.h>

#include "rig.h"

static uint64_t size_of(int dmabuf)
{
	return CHECK_SYS(lseek(dmabuf, 0, SEEK_END));
}

TEST(export_maps_the_same_memory)
{
	int fd = client_open(setup_region());
	struct devmempool_block block = ALLOC(fd, .length = 3 * PAGE - 1, .flags = EXPORTABLE);
	uint8_t *ours = map_range(fd, block.offset, block.length), *theirs;
	int dmabuf = export_block(fd, block.handle, 0);

	CHECK_EQ(size_of(dmabuf), 3 * PAGE);
	CHECK_EQ(fcntl(dmabuf, F_GETFD), FD_CLOEXEC);
	theirs = map_range(dmabuf, 0, block.length);
	dmabuf_sync(dmabuf, DMA_BUF_SYNC_START | DMA_BUF_SYNC_WRITE);
	fill_pattern(theirs, block.length, 1);
	dmabuf_sync(dmabuf, DMA_BUF_SYNC_END | DMA_BUF_SYNC_WRITE);
	check_pattern(ours, block.length, 1);
	CHECK(!memcmp(map_range(dmabuf, 2 * PAGE, PAGE), ours + 2 * PAGE, PAGE));

	CHECK(mmap(NULL, 4 * PAGE, PROT_READ, MAP_SHARED, dmabuf, 0) == MAP_FAILED);
	CHECK(mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE, dmabuf, 0) == MAP_FAILED);
	CHECK_EQ(errno, EINVAL);
}

/* /proc/self/mem reaches memory as ptrace does. Returns the bytes that were copied, or -1. */
static ssize_t debug(void *at, void *buffer, size_t length, bool write)
{
	int mem = CHECK_SYS(open("/proc/self/mem", O_RDWR));
	ssize_t done = write ? pwrite(mem, buffer, length, (uintptr_t)at) :
			       pread(mem, buffer, length, (uintptr_t)at);

	close(mem);
	return done;
}

TEST(export_is_open_to_a_debugger_as_far_as_to_the_program)
{
	int fd = client_open(setup_region());
	struct devmempool_block block = ALLOC(fd, .length = 3 * PAGE, .flags = EXPORTABLE);
	int dmabuf = export_block(fd, block.handle, 0);
	uint8_t *ours = map_range(fd, block.offset, block.length), seen[16];
	uint8_t *views[] = { ours + PAGE, map_range(dmabuf, PAGE, 2 * PAGE) };

#ifdef __arm__
	skip("32-bit ARM gives debuggers no way into a mapping by PFN");
#endif
	for (size_t i = 0; i < ARRAY_SIZE(views); i++) {
		/* Across the end of a page. */
		uint8_t *at = views[i] + PAGE - 5;

		fill_pattern(ours, block.length, i + 1);
		CHECK_EQ(debug(at, seen, sizeof(seen), false), sizeof(seen));
		CHECK(!memcmp(seen, ours + 2 * PAGE - 5, sizeof(seen)));
		memset(seen, 0xd0, sizeof(seen));
		CHECK_EQ(debug(at, seen, sizeof(seen), true), sizeof(seen));
		CHECK_FILLED(ours + 2 * PAGE - 5, sizeof(seen), 0xd0);
		CHECK_SYS(mprotect(views[i], 2 * PAGE, PROT_READ));
		CHECK_EQ(debug(at, seen, 1, true), -1);
		CHECK_SYS(mprotect(views[i], 2 * PAGE, PROT_READ | PROT_WRITE));
	}

	/* Once its pages have gone back, the old mapping shows a debugger nothing. */
	CHECK_SYS(munmap(views[1], 2 * PAGE));
	close(dmabuf);
	block_free(fd, block.handle);
	MUST(fd, RECYCLE);
	CHECK_EQ(debug(ours, seen, 1, false), -1);
}

TEST(export_mapping_cannot_grow_past_the_block)
{
	int fd = client_open(setup_region());
	int dmabuf = export_block(fd, ALLOC(fd, .length = PAGE, .flags = EXPORTABLE).handle, 0);
	uint8_t *grown = mremap(map_range(dmabuf, 0, PAGE), PAGE, 2 * PAGE, MREMAP_MAYMOVE);

	CHECK(grown == MAP_FAILED || gives_sigbus(grown + PAGE));
}

TEST(export_is_attached_and_written_by_a_device)
{
	int fd = client_open(setup_region()), importer = importer_open();
	struct devmempool_block block = ALLOC(fd, .length = 2 * PAGE, .flags = EXPORTABLE);
	int dmabuf = export_block(fd, block.handle, 0);
	struct devmempool_block imported = MUST(importer, IMPORT, .fd = dmabuf).out_block;
	uint8_t *memory = map_range(dmabuf, 0, block.length);

	CHECK_EQ(imported.length, block.length);
	CHECK_EQ(imported.extents, 1);
	device_writes(importer, imported.address + PAGE - 1000, 2000, 1);
	dmabuf_sync(dmabuf, DMA_BUF_SYNC_START | DMA_BUF_SYNC_READ);
	check_pattern(memory + PAGE - 1000, 2000, 1);
	dmabuf_sync(dmabuf, DMA_BUF_SYNC_END | DMA_BUF_SYNC_READ);
}

TEST(export_read_only)
{
	int fd = client_open(setup_region()), importer = importer_open();
	struct devmempool_block block = ALLOC(fd, .length = PAGE, .flags = EXPORTABLE), imported;
	int dmabuf = export_block(fd, block.handle, READ_ONLY);
	uint8_t *memory = mmap(NULL, PAGE, PROT_READ, MAP_SHARED, dmabuf, 0);

	CHECK(memory != MAP_FAILED);
	fill_pattern(map_range(fd, block.offset, PAGE), PAGE, 1);
	TO_DEVICE(fd, block, 0, PAGE);
	check_pattern(memory, PAGE, 1);
	CHECK_EQ(try_write(memory, 0), -SIGSEGV);
	CHECK_SYS_ERR(mprotect(memory, PAGE, PROT_READ | PROT_WRITE), EACCES);
	CHECK(mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, dmabuf, 0) == MAP_FAILED);

	CHECK_ERR(TRY(importer, IMPORT, .fd = dmabuf), EBADF);
	imported = MUST(importer, IMPORT, .fd = dmabuf, .flags = READ_ONLY).out_block;
	device_reads(importer, imported.address, 2000, 1);
}

TEST(export_of_a_grown_block)
{
	int fd = client_open(setup_region()), importer = importer_open(), dmabuf;
	struct devmempool_block block = ALLOC(fd, .kind = DEVMEMPOOL_KIND_EXPANDABLE,
					      .length = PAGE, .reserve = MIB), imported;
	struct devmempool_extent extents[8];
	uint64_t at = 0;
	uint8_t *memory;
	uint32_t count;

	for (int i = 1; i <= 3; i++) {
		/* In the way on either side, so that the block grows by a new extent. */
		for (int j = 0; j < 2; j++)
			ALLOC(fd, .length = PAGE, .alignment = PAGE);
		block = MUST(fd, RESIZE, .handle = block.handle,
			     .length = block.length + i * PAGE).out_block;
	}
	CHECK_GT(block.extents, 1);
	memory = map_range(fd, block.offset, block.length);
	fill_pattern(memory, block.length, 1);
	dmabuf = export_block(fd, block.handle, 0);
	CHECK_EQ(size_of(dmabuf), 7 * PAGE);
	check_pattern(map_range(dmabuf, 0, 7 * PAGE), 7 * PAGE, 1);
	CHECK_ERR(TRY(fd, RESIZE, .handle = block.handle, .length = PAGE), EBUSY);

	/* The device finds the same order. */
	TO_DEVICE(fd, block, 0, block.length);
	imported = MUST(importer, IMPORT, .fd = dmabuf).out_block;
	count = block_extents(importer, imported.handle, extents, ARRAY_SIZE(extents));
	for (uint32_t i = 0; i < count; i++) {
		at += extents[i].length;
		device_writes(importer, extents[i].address + extents[i].length - 64, 64, 2 + i);
		FROM_DEVICE(fd, block, at - 64, 64);
		check_pattern(memory + at - 64, 64, 2 + i);
	}
	CHECK_EQ(at, 7 * PAGE);
}

TEST(export_keeps_a_freed_block_from_everyone)
{
	const char *node = setup_region();
	int fd = client_open_as(node, ALICE), other = client_open(node);
	uint64_t length = MUST(fd, INFO).out_largest_segment;
	struct devmempool_block block = ALLOC(fd, .length = length, .flags = EXPORTABLE), next;
	int first = export_block(fd, block.handle, 0), second = export_block(fd, block.handle, 0);
	struct devmempool_account_entry accounts[4];
	uint8_t *memory = map_range(second, 0, PAGE);
	uint64_t charged = 0;

	fill_pattern(memory, PAGE, 1);
	block_free(fd, block.handle);
	close(first);
	close(second);
	CHECK(TRY_ALLOC(fd, &next, .length = length) || !blocks_overlap(&block, &next));
	close(fd);
	CHECK(TRY_ALLOC(other, &next, .length = length) || !blocks_overlap(&block, &next));
	CHECK_EQ(REGION_BYTES(other, EXPORTED), length);
	for (uint32_t i = LIST(other, ACCOUNTS, accounts, OF_REGION); i--;)
		charged += accounts[i].uid == ALICE ? accounts[i].charged : 0;
	CHECK_GE(charged, length);
	check_pattern(memory, PAGE, 1);

	CHECK_SYS(munmap(memory, PAGE));
	close(other);
	check_region_whole(node);
	other = client_open(node);
	next = ALLOC(other, .length = length);
	CHECK_FILLED(map_range(other, next.offset, length), length, 0);
}

TEST(export_of_the_wrong_blocks_is_refused)
{
	int fd = client_open(setup_region()), card = client_open(device_region(MIB));
	struct devmempool_block whole = ALLOC(fd, .length = PAGE, .flags = EXPORTABLE);
	struct devmempool_block arena = ALLOC(fd, .kind = DEVMEMPOOL_KIND_ARENA, .length = PAGE,
					      .alignment = PAGE);
	struct devmempool_block empty = ALLOC(fd, .kind = DEVMEMPOOL_KIND_EXPANDABLE,
					      .reserve = MIB);
	int dmabuf = export_block(fd, whole.handle, 0);

	CHECK_ERR(TRY(fd, EXPORT, .handle = ALLOC(fd, .length = 512).handle), EINVAL);
	CHECK_ERR(TRY(fd, EXPORT, .handle = arena.handle), EINVAL);
	CHECK_ERR(TRY(fd, EXPORT, .handle = empty.handle), EINVAL);
	CHECK_ERR(TRY(fd, EXPORT, .handle = MUST(fd, IMPORT, .fd = dmabuf).out_block.handle), EINVAL);
	CHECK_ERR(TRY(card, EXPORT, .handle = ALLOC(card, .length = PAGE, .alignment = PAGE).handle),
		  EOPNOTSUPP);
	block_free(fd, whole.handle);
	CHECK_ERR(TRY(fd, EXPORT, .handle = whole.handle), ENOENT);
}
