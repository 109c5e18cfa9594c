// SPDX-License-Identifier: MIT
/*
 * Jobs that end in a hard interrupt, by way of interrupt/. The guest counts
 * instructions, so a delay chooses the very instruction that is interrupted.
 */
#include <sched.h>

#include "client.h"
#include "interrupt/interrupt.h"
#include "rig.h"

/* Longer than the calls that follow a job's start. */
#define LONGEST_DELAY_NS	20000

static int driver_open(void)
{
	driver_load("interrupt");
	return CHECK_SYS(open("/dev/interrupt", O_RDWR));
}

static uint64_t start_job(int driver, const struct client *client, struct dmp_block block,
			  struct interrupt_job job)
{
	job.fd = client->fd;
	job.stream = dmp_stream_id(client->stream);
	job.handle = block.handle;
	CHECK_SYS(ioctl(driver, INTERRUPT_START, &job));
	return job.out_point;
}

TEST(interrupt_may_come_while_the_client_completes_and_frees)
{
	struct client client = client_start(DEFAULT_NODE);
	int driver = driver_open();

	for (uint64_t delay = 0; delay < LONGEST_DELAY_NS; delay += 3) {
		struct dmp_block block = TAKE(client.stream, PAGE);
		uint64_t point = start_job(driver, &client, block,
					   (struct interrupt_job){ .delay_ns = delay });

		finish(client.stream, point);
		CHECK_OK(dmp_wait(client.stream, point, DMP_FOREVER));
		drop(block);
		CHECK_OK(dmp_recycle(client.stream, 0));
	}
	EVENTUALLY(REGION_BYTES(client.fd, EXPORTED) == 0);
}

TEST(interrupt_completes_the_point_before_any_worker_runs)
{
	struct client client = client_start(DEFAULT_NODE);
	struct dmp_block block = TAKE(client.stream, PAGE);
	int driver = driver_open();
	uint64_t point;

	/* On the only CPU, this keeps the kernel's workers waiting. */
	CHECK_SYS(sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){ .sched_priority = 90 }));
	point = start_job(driver, &client, block, (struct interrupt_job){ .wait = true });
	CHECK_OK(dmp_wait(client.stream, point, now()));
}

TEST(interrupt_wakes_a_client_that_waits)
{
	struct client client = client_start(DEFAULT_NODE);
	uint64_t point = start_job(driver_open(), &client, TAKE(client.stream, PAGE),
				   (struct interrupt_job){ .delay_ns = 50 * MS });
	uint64_t deadline = now() + PATIENCE;

	CHECK_OK(dmp_wait(client.stream, point, deadline));
	CHECK_LT(now(), deadline);
}
