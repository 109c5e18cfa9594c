// SPDX-License-Identifier: MIT
/*
 * The module must hold no lock while it touches user memory: the address may lie
 * in its own mapping, or be stalled for ever. Every command is tried both ways.
 */
#include <linux/userfaultfd.h>
#include <pthread.h>
#include <sys/syscall.h>

#include "common/samples.h"

#define PARTS	(sizeof(struct sample_memory) / SAMPLE_PAGE)

TEST_TIMEOUT(arguments_in_the_clients_own_mapping, 600)
{
	const char *node = system_region(SAMPLE_REGION);

	for_each_sample(sample) {
		int fd = client_open(node), owner = fd;
		struct devmempool_block block;
		struct sample_memory *memory;

		context("%s", sample->name);
		/* These need a client with no blocks. */
		if (!strcmp(sample->name, "fix_client") || !strcmp(sample->name, "name_addresses"))
			owner = client_open(node);
		block = ALLOC(owner, .length = sizeof(*memory), .alignment = PAGE,
			      .flags = DEVMEMPOOL_ALLOC_ZERO);
		memory = map_range(owner, block.offset, block.length);
		sample->prepare(fd, memory);
		/* A mapping for each page, so that no fault brings in the next. */
		for (size_t part = 0; part < PARTS; part++)
			CHECK(mmap((char *)memory + part * PAGE, PAGE,
				   PROT_READ | PROT_WRITE | (part % 2 ? PROT_EXEC : 0),
				   MAP_SHARED | MAP_FIXED, owner, block.offset + part * PAGE) != MAP_FAILED);
		CHECK_OK(sample_call(sample, fd, memory));
		CHECK_SYS(munmap(memory, block.length));
		sample_clean_up(node, fd);
	}
}

TEST(argument_in_a_page_that_the_client_does_not_hold)
{
	int fd = client_open(system_region(MIB));
	uint8_t *base = map_region(fd);

	CHECK_ERR(CALL(fd, INFO, base), EFAULT);
	CHECK_ERR(TRY(fd, FREE, .handles = PTR(base), .count = 1), EFAULT);
	CHECK_ERR(TRY_ALLOC(fd, base + MIB / 2, .length = 512), EFAULT);
	CHECK_EQ(figures(fd, 0).blocks, 0);
}

TEST(free_whose_argument_lies_in_the_block_that_it_frees)
{
	int fd = client_open(system_region(MIB)), result;
	struct devmempool_block block = ALLOC(fd, .length = PAGE, .alignment = PAGE);
	struct devmempool_free *arg = (void *)(map_region(fd) + block.offset);

	MUST(fd, CONFIGURE, .flags = DEVMEMPOOL_SET_DIRECT_FROM, .direct_from = PAGE);
	*arg = ARG(FREE, .handles = PTR(arg + 1), .count = 1);
	memcpy(arg + 1, &block.handle, sizeof(block.handle));
	result = CALL(fd, FREE, arg);
	CHECK(!result || result == -EFAULT);
	CHECK_EQ(figures(fd, 0).blocks, 0);
}

struct stalled_call {
	const struct sample *sample;
	int fd;
	struct sample_memory *memory;
	/* Written to when the call returns. */
	int done[2];
};

static void *make_call(void *arg)
{
	struct stalled_call *call = arg;

	context("%s, stalled", call->sample->name);
	CHECK_OK(sample_call(call->sample, call->fd, call->memory));
	CHECK_SYS(write(call->done[1], "", 1));
	return NULL;
}

/* Takes every lock that the stalled call might be holding. It hangs if one is. */
static void use_everything(int fd, int neighbour, uint8_t *base)
{
	struct devmempool_stream_entry streams[8];
	struct devmempool_block block;
	uint64_t stream = stream_create(fd);
	int result = TRY_ALLOC(neighbour, &block, .length = PAGE);

	LIST(fd, STREAMS, streams);
	region_figures(neighbour);
	MUST(neighbour, RECLAIM);
	if (!result)
		block_free(neighbour, block.handle);
	try_read(base);
	CHECK_SYS(munmap(map_region(fd), SAMPLE_REGION));
	MUST(fd, STREAM_DESTROY, .stream = stream);
}

static int open_staller(struct sample_memory *memory)
{
	int staller = syscall(SYS_userfaultfd, O_CLOEXEC | O_NONBLOCK);
	struct uffdio_register range = {
		.range = { PTR(memory), sizeof(*memory) },
		.mode = UFFDIO_REGISTER_MODE_MISSING | UFFDIO_REGISTER_MODE_WP,
	};

	if (staller < 0)
		skip("no userfaultfd: %m");
	CHECK_SYS(ioctl(staller, UFFDIO_API, &(struct uffdio_api){ .api = UFFD_API }));
	CHECK_SYS(ioctl(staller, UFFDIO_REGISTER, &range));
	return staller;
}

/* A page arrives write-protected, so that the first write to it stalls too. */
static void resume(int staller, struct sample_memory *memory, const struct sample_memory *contents)
{
	struct uffd_msg message;
	uint64_t page;

	CHECK_SYS(read(staller, &message, sizeof(message)));
	page = message.arg.pagefault.address & ~(PAGE - 1);
	if (message.arg.pagefault.flags & UFFD_PAGEFAULT_FLAG_WP) {
		struct uffdio_writeprotect lift = { .range = { page, PAGE } };

		CHECK_SYS(ioctl(staller, UFFDIO_WRITEPROTECT, &lift));
	} else {
		struct uffdio_copy copy = { .dst = page, .src = PTR(contents) + page - PTR(memory),
					    .len = PAGE, .mode = UFFDIO_COPY_MODE_WP };

		CHECK_SYS(ioctl(staller, UFFDIO_COPY, &copy));
	}
}

/* Stalls the call at each page in turn. Returns how often, unless it dies at stall @fatal. */
static unsigned int stall(const char *node, const struct sample *sample, unsigned int fatal)
{
	static struct sample_memory contents __attribute__((__aligned__(SAMPLE_PAGE)));
	struct stalled_call call = { .sample = sample, .fd = client_open(node) };
	int neighbour = client_open(node), staller;
	uint8_t *base = map_region(call.fd);
	unsigned int stalls = 0;
	pthread_t thread;

	call.memory = mmap(NULL, sizeof(contents), PROT_READ | PROT_WRITE,
			   MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	sample->prepare(call.fd, call.memory);
	contents = *call.memory;
	CHECK_SYS(madvise(call.memory, sizeof(contents), MADV_DONTNEED));
	staller = open_staller(call.memory);
	CHECK_SYS(pipe(call.done));
	CHECK_EQ(pthread_create(&thread, NULL, make_call, &call), 0);
	for (;;) {
		struct pollfd events[] = { { staller, POLLIN, 0 }, { call.done[0], POLLIN, 0 } };

		CHECK_SYS(poll(events, 2, -1));
		if (events[1].revents)
			break;
		if (++stalls == fatal)
			raise(SIGKILL);
		use_everything(call.fd, neighbour, base);
		resume(staller, call.memory, &contents);
	}
	pthread_join(thread, NULL);
	CHECK_SYS(munmap(base, SAMPLE_REGION));
	CHECK_SYS(munmap(call.memory, sizeof(contents)));
	sample_clean_up(node, call.fd);
	return stalls;
}

TEST_TIMEOUT(arguments_in_pages_stalled_by_userfaultfd, 900)
{
	const char *node = system_region(SAMPLE_REGION);

	for_each_sample(sample) {
		unsigned int stalls;
		int status;
		pid_t pid;

		context("%s", sample->name);
		stalls = stall(node, sample, 0);
		CHECK_GT(stalls, 0);

		/* At the last stall there is most to undo. */
		IN_CHILD(pid)
			stall(node, sample, stalls);
		CHECK_SYS(waitpid(pid, &status, 0));
		CHECK_EQ(status, SIGKILL);
		sample_clean_up(node, STDERR_FILENO + 1);
	}
}
