// SPDX-License-Identifier: MIT
/* The example driver, tools/examples/driver, with honest clients and others. */
#include <linux/pci_regs.h>

#include "client.h"
#include "driver/edu_jobs.h"
#include "rig.h"

#define NODE	"/dev/devmempool-" EDU_JOBS_REGION
#define LENGTH	2048

static int device;

static void start(void)
{
	driver_load("edu_jobs");
	device = CHECK_SYS(open(EDU_JOBS_NODE, O_RDWR));
}

/* With no interrupt the driver never starts a job's second transfer, the one that writes. */
static void stall(bool stalled)
{
	int config = CHECK_SYS(open(edu_file("config"), O_RDWR));
	uint16_t command;

	CHECK_EQ(pread(config, &command, 2, PCI_COMMAND), 2);
	command = (command & ~PCI_COMMAND_INTX_DISABLE) | (stalled ? PCI_COMMAND_INTX_DISABLE : 0);
	CHECK_EQ(pwrite(config, &command, 2, PCI_COMMAND), 2);
	close(config);
}

static int64_t try_job(struct edu_copy copy)
{
	return ioctl(device, EDU_IOC_COPY, &copy) ? -errno : (int64_t)copy.point;
}

struct job {
	struct dmp_block from, to;
	struct edu_copy copy;
	unsigned int seed;
};

static struct job job_make(struct dmp_stream *stream, unsigned int seed)
{
	struct job job = { .from = TAKE(stream, LENGTH), .to = TAKE(stream, LENGTH), .seed = seed };

	fill_pattern(job.from.cpu, LENGTH, seed);
	CHECK_OK(dmp_sync(&job.from, 0, LENGTH, DMP_TO_DEVICE));
	job.copy = (struct edu_copy){
		.pool = dmp_fd(dmp_stream_pool(stream)),
		.length = LENGTH,
		.stream = dmp_stream_id(stream),
		.from = job.from.handle,
		.to = job.to.handle,
	};
	return job;
}

static struct job job_start(struct dmp_stream *stream, unsigned int seed)
{
	struct job job = job_make(stream, seed);

	job.copy.point = CHECK_OK(try_job(job.copy));
	return job;
}

static void job_check(struct dmp_stream *stream, struct job job)
{
	CHECK_OK(dmp_wait(stream, job.copy.point, now() + PATIENCE));
	CHECK_OK(dmp_sync(&job.to, 0, LENGTH, DMP_FROM_DEVICE));
	check_pattern(job.to.cpu, LENGTH, job.seed);
	drop(job.from);
	drop(job.to);
}

TEST(job_of_the_example_program_arrives)
{
	start();
	CHECK_EQ(shell("test \"$(example-driver)\" = 'copied by handle'"), 0);
}

/* The driver's points and the client's own come from one sequence. */
static void check_jobs(struct dmp_stream *stream)
{
	struct job first, second;

	stall(true);
	first = job_start(stream, 1);
	CHECK_ERR(dmp_wait(stream, first.copy.point, 0), ETIMEDOUT);
	second = job_start(stream, 2);
	CHECK_EQ(second.copy.point, first.copy.point + 1);
	CHECK_EQ(next_point(stream), second.copy.point + 1);
	stall(false);
	job_check(stream, second);
	job_check(stream, first);
	CHECK_ERR(dmp_wait(stream, second.copy.point + 1, 0), ETIMEDOUT);
	finish(stream, second.copy.point + 1);
}

TEST(job_transfers_match_on_every_kind_of_stream)
{
	start();
	for (unsigned int plain = 0; plain < 2; plain++) {
		struct dmp_pool *pool = dmp_open_with(NODE, plain ? DMP_OPEN_NO_SHARED_PAGE : 0);

		context("in order, %s the shared page", plain ? "without" : "with");
		check_jobs(dmp_stream_create(pool));
		context("unordered, %s the shared page", plain ? "without" : "with");
		check_jobs(dmp_stream_create_with(pool, DMP_STREAM_UNORDERED));
	}
}

TEST(job_on_an_unordered_stream_passes_a_stuck_point_and_wakes_poll)
{
	struct dmp_stream *stream;
	struct dmp_pool *pool;
	uint64_t stuck;
	struct job job;

	start();
	pool = dmp_open(NODE);
	stream = dmp_stream_create_with(pool, DMP_STREAM_UNORDERED);
	stuck = next_point(stream);
	stall(true);
	job = job_start(stream, 1);
	CHECK_OK(dmp_watch(stream, job.copy.point));
	CHECK(!is_readable(dmp_fd(pool)));
	stall(false);
	CHECK_EQ(poll(&(struct pollfd){ .fd = dmp_fd(pool), .events = POLLIN }, 1, PATIENCE / MS), 1);
	job_check(stream, job);
	CHECK_ERR(dmp_wait(stream, stuck, 0), ETIMEDOUT);
	finish(stream, stuck);
}

#define CHECK_JOB_REFUSED(good, field, value, error) ({	\
	struct edu_copy bad_ = good;			\
	bad_.field = value;				\
	CHECK_ERR(try_job(bad_), error);		\
})

TEST(job_with_bad_input_gets_its_errno_and_changes_nothing)
{
	struct client client, other;
	struct dmp_block stale;
	struct job job;

	start();
	client = client_start(NODE);
	other = client_start(NODE);
	stale = TAKE(client.stream, LENGTH);
	drop(stale);
	job = job_make(client.stream, 1);

	CHECK_JOB_REFUSED(job.copy, to, stale.handle, ENOENT);
	CHECK_JOB_REFUSED(job.copy, to, TAKE(other.stream, LENGTH).handle, ENOENT);
	CHECK_JOB_REFUSED(job.copy, from, 0, ENOENT);
	CHECK_JOB_REFUSED(job.copy, pool, other.fd, ENOENT);
	CHECK_JOB_REFUSED(job.copy, stream, job.copy.stream + 1, ENOENT);
	CHECK_JOB_REFUSED(job.copy, pool, -1, EBADF);
	CHECK_JOB_REFUSED(job.copy, pool, device, EBADF);
	CHECK_JOB_REFUSED(job.copy, pool, observer_open(NODE), EBADF);
	CHECK_JOB_REFUSED(job.copy, pool, client_open(DEFAULT_NODE), EBADF);
	CHECK_JOB_REFUSED(job.copy, length, LENGTH + 1, ERANGE);
	CHECK_JOB_REFUSED(job.copy, length, 0, EINVAL);

	drop(job.from);
	drop(job.to);
	EVENTUALLY(STREAM_BYTES(client.stream, EXPORTED) == 0);
	CHECK_EQ(next_point(client.stream), 1);
	finish(client.stream, 1);
}

/* A job to queue behind a stalled one. It is made first, so that it gets none of that memory. */
static struct client last;
static struct job after;

static void start_with_last_job(void)
{
	start();
	last = client_start(NODE);
	after = job_make(last.stream, 2);
}

/*
 * While a job is stalled, takes all the memory that @stream can get. Then lets
 * the job land, and checks that it wrote to none of that.
 */
static void check_unharmed(struct dmp_stream *stream)
{
	static struct dmp_block blocks[256];
	size_t count = 0;

	/* From the size of the freed blocks, which a cache would hand out first. */
	while (count < 4)
		blocks[count++] = TAKE(stream, LENGTH);
	for (uint64_t size = 4 * MIB; size >= LENGTH; size /= 2)
		count += take_all(stream, size, blocks + count, ARRAY_SIZE(blocks) - count);
	for (size_t i = 0; i < count; i++) {
		memset(blocks[i].cpu, 0x5a, blocks[i].size);
		CHECK_OK(dmp_sync(&blocks[i], 0, blocks[i].size, DMP_TO_DEVICE));
	}
	after.copy.point = CHECK_OK(try_job(after.copy));
	stall(false);
	job_check(last.stream, after);
	for (size_t i = 0; i < count; i++) {
		CHECK_OK(dmp_sync(&blocks[i], 0, blocks[i].size, DMP_FROM_DEVICE));
		CHECK_FILLED(blocks[i].cpu, blocks[i].size, 0x5a);
	}
	dmp_close(last.pool);
	dmp_close(dmp_stream_pool(stream));
}

/* Returns once the device has the source's bytes, so that they cannot be the victim's own. */
static struct job job_stalled(struct dmp_stream *stream)
{
	struct job job;

	/* A stream in steady use has a lease. */
	for (int i = 0; i < 200; i++)
		drop(TAKE(stream, LENGTH));
	engine();
	stall(true);
	job = job_start(stream, 1);
	CHECK_OK(edu_wait(engine()));
	return job;
}

static void check_cheat(bool lies, bool own_block)
{
	struct client cheat;
	struct job job;

	start_with_last_job();
	cheat = client_start(NODE);
	job = job_stalled(cheat.stream);
	if (lies) {
		drop(job.to);
		finish(cheat.stream, job.copy.point);
	} else {
		CHECK_OK(dmp_free_at(NULL, &job.to, 0));
	}
	if (own_block) {
		check_unharmed(cheat.stream);
		return;
	}
	drop(job.from);
	finish(cheat.stream, job.copy.point);
	CHECK_OK(dmp_recycle(whole_client(&cheat), 0));
	check_unharmed(client_start(NODE).stream);
}

TEST(job_freed_early_harms_no_other_client)
{
	check_cheat(false, false);
}

TEST(job_freed_early_harms_no_new_block_of_its_client)
{
	setenv("DEVMEMPOOL_LEASE", "never", 1);
	check_cheat(false, true);
}

TEST(job_freed_early_harms_no_new_block_of_its_lease)
{
	setenv("DEVMEMPOOL_LEASE", "always", 1);
	check_cheat(false, true);
}

TEST(job_said_to_be_complete_harms_no_other_client)
{
	check_cheat(true, false);
}

TEST(job_of_a_killed_client_harms_no_other)
{
	int *steps = steps_create(), fd;
	pid_t pid;

	start_with_last_job();
	set_grace_ms(0);
	IN_CHILD(pid) {
		struct client client = client_start(NODE);

		/* So that not even its point keeps the memory. */
		finish(client.stream, job_stalled(client.stream).copy.point);
		step_reach(steps, 1);
		pause();
	}
	step_await(steps, 1);
	child_kill(pid);
	fd = observer_open(NODE);
	EVENTUALLY(REGION_BYTES(fd, LIVE) == 2 * LENGTH);
	check_unharmed(client_start(NODE).stream);
	check_region_whole(NODE);
}

TEST(job_ends_when_the_driver_is_unbound_with_clients_open)
{
	struct client client, next;
	struct job job, queued;

	start();
	client = client_start(NODE);
	stall(true);
	job = job_start(client.stream, 1);
	queued = job_start(client.stream, 2);
	CHECK_OK(write_text(edu_file("driver/unbind"), edu_name()));

	CHECK_OK(dmp_wait(client.stream, queued.copy.point, now() + PATIENCE));
	CHECK_SYS_ERR(access(NODE, F_OK), ENOENT);
	CHECK_ERR(try_job(job.copy), ENODEV);
	CHECK_ERR(TRY_TAKE(client.stream, MIB), ENODEV);
	check_pattern(job.from.cpu, LENGTH, 1);

	CHECK_OK(write_text("/sys/bus/pci/drivers/edu_jobs/bind", edu_name()));
	CHECK_ERR(try_job(job.copy), EBADF);
	next = client_start(NODE);
	job_check(next.stream, job_start(next.stream, 3));
	drop(job.from);
}

TEST(job_of_a_held_client_does_not_outlast_the_driver)
{
	struct client client;
	int users;

	driver_unload("edu_jobs");
	users = atoi(read_text("/sys/module/devmempool/refcnt"));
	start();
	set_grace_ms(0);
	client = client_start(NODE);
	CHECK_OK(dmp_hold(client.pool, true));
	drop_pending(client.stream, TAKE(client.stream, LENGTH));
	close(device);
	driver_unload("edu_jobs");
	dmp_close(client.pool);
	EVENTUALLY(atoi(read_text("/sys/module/devmempool/refcnt")) == users);
}
