// SPDX-License-Identifier: MIT
/* A file's bytes as a block. */
#include "cgroup.h"

#define SIZE	(256 * KIB)

/* A file of @size bytes that are all @value, open for reading and writing. */
static int file_create(uint64_t size, uint8_t value)
{
	int file = CHECK_SYS(memfd_create("model", 0));

	CHECK_EQ(write(file, memset(malloc(size), value, size), size), size);
	return file;
}

static int reopen(int file, int flags)
{
	char path[32];

	snprintf(path, sizeof(path), "/proc/self/fd/%d", file);
	return CHECK_SYS(open(path, flags));
}

static int try_load(struct dmp_stream *stream, int file, uint64_t offset, uint64_t size)
{
	return dmp_load(stream, file, offset, size, NULL, &(struct dmp_block){ 0 });
}

static struct dmp_block load(struct dmp_stream *stream, int file, uint64_t offset, uint64_t size)
{
	struct dmp_block block;

	CHECK_OK(dmp_load(stream, file, offset, size, NULL, &block));
	return block;
}

static uint64_t charged_to(int fd, uid_t uid)
{
	struct devmempool_account_entry accounts[8];

	for (uint32_t i = LIST(fd, ACCOUNTS, accounts, OF_REGION); i--;)
		if (accounts[i].uid == uid)
			return accounts[i].charged;
	return 0;
}

TEST(any_range_arrives_and_is_zero_after_its_end)
{
	static const uint64_t size = 2 * MIB + 777;
	struct client client = client_start(system_region(4 * MIB));
	uint64_t seed = test_seed();
	int file = file_create(size, 0);
	uint8_t *bytes = map_range(file, 0, size);

	for (uint64_t i = 0; i < size; i++)
		bytes[i] = random_next(&seed);
	for (int round = 0; round < 8; round++) {
		uint64_t offset = round ? random_below(&seed, size) : 0;
		uint64_t length = round > 1 ? 1 + random_below(&seed, size - offset) : 0;
		struct dmp_block block = load(client.stream, file, offset, length);

		CHECK_EQ(block.size, length ?: size - offset);
		CHECK(!memcmp(block.cpu, bytes + offset, block.size));
		CHECK_FILLED((char *)block.cpu + block.size, block.length - block.size, 0);
		drop(block);
	}
}

TEST(callers_at_once_get_one_copy_where_there_is_room_for_one)
{
	const char *node = system_region(SIZE);
	uint64_t *addresses = shared_memory(PAGE);
	int file = file_create(SIZE, 7), *steps = steps_create();
	pid_t children[4];

	for (size_t i = 0; i < ARRAY_SIZE(children); i++) {
		IN_CHILD(children[i]) {
			struct client client = client_start(node);
			struct dmp_block block;

			step_await(steps, 1);
			block = load(client.stream, file, 0, 0);
			CHECK_FILLED(block.cpu, SIZE, 7);
			addresses[i] = block.dev;
			step_await(steps, 2);
		}
	}
	step_reach(steps, 1);
	for (size_t i = 0; i < ARRAY_SIZE(children); i++) {
		EVENTUALLY(((volatile uint64_t *)addresses)[i]);
		CHECK_EQ(addresses[i], addresses[0]);
	}
	step_reach(steps, 2);
	for (size_t i = 0; i < ARRAY_SIZE(children); i++)
		child_join(children[i]);
}

TEST(waiters_for_one_file_are_all_served_by_room_for_one)
{
	const char *node = system_region(SIZE);
	struct client holder = client_start(node);
	struct dmp_block full = TAKE(holder.stream, SIZE), block;
	int file = file_create(SIZE, 7), *served = shared_memory(PAGE);
	pid_t children[2];

	for (size_t i = 0; i < ARRAY_SIZE(children); i++) {
		IN_CHILD(children[i]) {
			CHECK_OK(dmp_load(client_start(node).stream, file, 0, 0,
					  &(struct dmp_options){ .deadline = DMP_FOREVER }, &block));
			CHECK_FILLED(block.cpu, SIZE, 7);
			__atomic_add_fetch(served, 1, __ATOMIC_SEQ_CST);
			EVENTUALLY(__atomic_load_n(served, __ATOMIC_SEQ_CST) == ARRAY_SIZE(children));
		}
	}
	EVENTUALLY(dmp_pressure(holder.pool) == 2 * SIZE);
	/* A caller that does not wait is not held up by those that do. */
	CHECK_ERR(try_load(holder.stream, file, 0, 0), ENOSPC);
	drop(full);
	for (size_t i = 0; i < ARRAY_SIZE(children); i++)
		child_join(children[i]);
}

TEST(nobody_can_write_it)
{
	struct client client = client_start(system_region(MIB));
	int file = file_create(SIZE, 7), dmabuf = CHECK_OK(dmp_export_file(client.pool, file, 0, 0, 0));
	struct dmp_block block = load(client.stream, file, 0, 0), other;
	uint8_t *region = map_region(client.fd);

	CHECK_EQ(try_write(block.cpu, 1), -SIGSEGV);
	CHECK_SYS_ERR(mprotect(block.cpu, PAGE, PROT_READ | PROT_WRITE), EACCES);
	CHECK(mmap(NULL, PAGE, PROT_WRITE, MAP_SHARED, dmabuf, 0) == MAP_FAILED);
	CHECK(mmap(NULL, PAGE, PROT_WRITE, MAP_PRIVATE, dmabuf, 0) == MAP_FAILED);
	CHECK_LT(pwrite(CHECK_SYS(open("/proc/self/mem", O_RDWR)), "x", 1, PTR(block.cpu)) + 1, 1);
	CHECK_ERR(dmp_import(client.stream, dmabuf, 0, NULL, &other), EBADF);
	CHECK_ERR(dmp_export(&block, 0), EINVAL);
	for (uint64_t offset = 0; offset < MIB; offset += PAGE)
		CHECK(gives_sigbus(region + offset));
	CHECK_FILLED(block.cpu, SIZE, 7);
}

TEST(a_file_that_cannot_be_read_gives_nothing_even_if_it_is_loaded)
{
	struct client client = client_start(system_region(MIB));
	int file = file_create(SIZE, 7);

	load(client.stream, file, 0, 0);
	CHECK_ERR(try_load(client.stream, reopen(file, O_WRONLY), 0, 0), EBADF);
	CHECK_ERR(try_load(client.stream, reopen(file, O_PATH), 0, 0), EBADF);
	CHECK_ERR(try_load(client.stream, -1, 0, 0), EBADF);
	CHECK_ERR(try_load(client.stream, client.fd, 0, 1), EBADF);
	CHECK_ERR(try_load(client.stream, CHECK_SYS(open("/tmp", O_RDONLY)), 0, 1), EBADF);
	CHECK_ERR(try_load(client.stream, file, 0, SIZE + 1), ERANGE);
	CHECK_ERR(try_load(client.stream, file, SIZE, 0), ERANGE);
	CHECK_ERR(try_load(client.stream, file, UINT64_MAX, 2), ERANGE);
	CHECK_ERR(try_load(client.stream, file, 2, UINT64_MAX), ERANGE);
	/* Its size is a page, and it has a few bytes. */
	CHECK_ERR(try_load(client.stream, CHECK_SYS(open(GRACE_PARAMETER, O_RDONLY)), 0, 0), ERANGE);
	CHECK_ERR(try_load(client.stream, file_create(MIB, 1), 0, 0), ENOSPC);
	CHECK_ERR(try_load(client_start(device_region(MIB)).stream, file, 0, 0), EOPNOTSUPP);
	CHECK_EQ(REGION_BYTES(client.fd, LIVE), SIZE);
}

/* A store through a mapping of a file in memory changes none of its times. */
TEST(a_change_that_leaves_no_trace_gives_the_new_bytes)
{
	struct client client = client_start(system_region(MIB));
	int writer = file_create(SIZE, 7), file = reopen(writer, O_RDONLY);
	struct dmp_block old;
	uint8_t *bytes;

	close(writer);
	sleep_ms(3100);
	old = load(client.stream, file, 0, 0);
	writer = reopen(file, O_RDWR);
	bytes = map_range(writer, 0, SIZE);
	CHECK_FILLED(bytes, SIZE, 7);
	bytes[SIZE - 1] = 8;
	munmap(bytes, SIZE);
	close(writer);
	CHECK_EQ(((uint8_t *)load(client.stream, file, 0, 0).cpu)[SIZE - 1], 8);
	CHECK_FILLED(old.cpu, SIZE, 7);
}

TEST(an_idle_copy_counts_as_idle_and_is_zeroed_for_whoever_takes_it)
{
	const char *node = system_region(SIZE);
	struct client worker = client_start(node), other = client_start(node);
	int file = file_create(SIZE, 7);
	struct dmp_block block = load(worker.stream, file, 0, 0);
	uint64_t point = drop_pending(worker.stream, block);

	CHECK_ERR(TRY_TAKE(other.stream, PAGE), ENOSPC);
	finish(worker.stream, point);
	CHECK_EQ(REGION_BYTES(other.fd, CACHED), SIZE);
	CHECK_EQ(region_figures(other.fd).largest_idle, SIZE);
	block = TAKE(other.stream, PAGE);
	CHECK_FILLED(block.cpu, PAGE, 0);
	drop(block);
	CHECK_FILLED(load(worker.stream, file, 0, 0).cpu, SIZE, 7);
}

TEST(it_does_not_tell_one_user_anothers_name_for_the_file)
{
	struct client client = client_start(system_region(MIB));
	int file = CHECK_SYS(open("/dev/shm/secret", O_RDWR | O_CREAT, 0600)), dmabuf;
	char path[32], info[KIB] = "";

	CHECK_SYS(ftruncate(file, PAGE));
	CHECK_SYS(link("/dev/shm/secret", "/dev/shm/public"));
	load(client.stream, file, 0, 0);
	dmabuf = dmp_export_file(client.pool, CHECK_SYS(open("/dev/shm/public", O_RDONLY)), 0, 0, 0);
	unlink("/dev/shm/secret");
	unlink("/dev/shm/public");
	CHECK_OK(dmabuf);
	snprintf(path, sizeof(path), "/proc/self/fdinfo/%d", dmabuf);
	CHECK_SYS(read(CHECK_SYS(open(path, O_RDONLY)), info, sizeof(info) - 1));
	CHECK(strstr(info, "inode ") && !strstr(info, "secret"));
}

TEST(it_is_charged_once_to_someone_who_uses_it)
{
	const char *node = system_region(MIB);
	struct client alice = client_start_as(node, ALICE), bob = client_start_as(node, BOB);
	int file = file_create(SIZE, 7), fd = observer_open(node);
	struct dmp_block block;

	load(alice.stream, file, 0, 0);
	MUST(fd, LIMIT, .uid = BOB, .limit = SIZE - PAGE);
	CHECK_ERR(try_load(bob.stream, file, 0, 0), EDQUOT);
	MUST(fd, LIMIT, .uid = BOB, .limit = SIZE);
	block = load(bob.stream, file, 0, 0);
	CHECK_EQ(charged_to(fd, ALICE), SIZE);
	CHECK_EQ(charged_to(fd, BOB), 0);
	dmp_close(alice.pool);
	CHECK_EQ(charged_to(fd, ALICE), 0);
	CHECK_EQ(charged_to(fd, BOB), SIZE);
	CHECK_ERR(TRY_TAKE(bob.stream, PAGE), EDQUOT);

	/* Once it is idle it makes way under the limit, and does not come back beyond that. */
	drop(block);
	TAKE(bob.stream, PAGE);
	CHECK_ERR(try_load(bob.stream, file, 0, 0), EDQUOT);
}

TEST(reports_name_the_cgroup_that_pays_for_it)
{
	const char *node = system_region(MIB);
	struct client first = client_start_in(node, "first"), second = client_start_in(node, "second");
	struct devmempool_client_entry clients[4];
	int file = file_create(SIZE, 7);

	load(first.stream, file, 0, 0);
	load(second.stream, file, 0, 0);
	dmp_close(first.pool);
	EVENTUALLY(LIST(second.fd, CLIENTS, clients, OF_REGION) == 2);
	CHECK(clients[0].owner.cgroup);
	CHECK_EQ(clients[1].owner.cgroup, clients[0].owner.cgroup);
}

TEST(sharing_it_takes_nothing_from_a_guarantee)
{
	const char *node = system_region(2 * SIZE);
	struct client alice = client_start_as(node, ALICE), bob = client_start_as(node, BOB);
	int file = file_create(SIZE, 7);
	struct dmp_block block;

	MUST(alice.fd, LIMIT, .uid = ALICE, .limit = DEVMEMPOOL_NO_LIMIT, .guarantee = SIZE);
	TAKE(bob.stream, SIZE);
	block = load(alice.stream, file, 0, 0);
	CHECK_ERR(try_load(bob.stream, file, 0, 0), ENOSPC);
	drop(block);
	TAKE(alice.stream, SIZE);
}

TEST(a_dead_workers_job_keeps_it)
{
	const char *node = system_region(SIZE);
	struct client worker = client_start(node), other = client_start(node);

	load(worker.stream, file_create(SIZE, 7), 0, 0);
	next_point(worker.stream);
	dmp_close(worker.pool);
	CHECK_ERR(TRY_TAKE(other.stream, PAGE), ENOSPC);
	MUST(other.fd, RELEASE);
	TAKE(other.stream, SIZE, 0, { .deadline = now() + PATIENCE });
}

/* A worker thread lets go of the copy then, in the middle of ending the client. */
TEST(a_dead_workers_copy_of_a_changed_file_ends_after_its_longest_job)
{
	const char *node = system_region(MIB);
	struct client worker = client_start(node), other = client_start(node);
	int file = file_create(SIZE, 7);

	load(worker.stream, file, 0, 0);
	*(uint8_t *)map_range(file, 0, PAGE) = 8;
	load(other.stream, file, 0, 0);
	CHECK_OK(dmp_set_grace_ms(worker.pool, 50));
	next_point(worker.stream);
	dmp_close(worker.pool);
	EVENTUALLY(REGION_BYTES(other.fd, LIVE) == SIZE);
}

TEST(idle_copies_are_few_and_do_not_keep_their_region)
{
	struct devmempool_client_entry clients[80];
	const char *node = REGION(.length = MIB, .name = "models");
	struct client client = client_start(node);
	int file = file_create(SIZE, 7), control = CHECK_SYS(open(CONTROL_NODE, O_RDWR));

	drop(load(client.stream, file, 0, 0));
	for (int i = 0; i < 100; i++)
		drop(load(client.stream, file, i, 1));
	EVENTUALLY(MUST(client.fd, LIST, OF_REGION, .table = DEVMEMPOOL_LIST_CLIENTS,
			.entries = PTR(clients), .entry_size = sizeof(*clients),
			.capacity = ARRAY_SIZE(clients)).out_count == 1 + 64);
	/* The small ones have not pushed the large one out. */
	CHECK_EQ(clients[1].figures.held, SIZE);
	dmp_close(client.pool);
	CHECK_OK(TRY(control, REGION_DESTROY, .name = "models"));
}
