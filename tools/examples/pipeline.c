// SPDX-License-Identifier: MIT
/*
 * A producer runs ahead of the device, and frees each input as soon as it is
 * queued. A completion thread stands where an interrupt handler would. The
 * stream's limit is the only flow control: an allocation waits for a point.
 */
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>

#include "edu.h"
#include "example.h"

#define FRAMES		8
#define FRAME_SIZE	(2 * KIB)
#define IN_FLIGHT	3

struct job {
	uint64_t from, to;
	uint64_t point;
};

static struct dmp_stream *stream;
static struct job queue[FRAMES];
static sem_t queued;

static void *run_device(void *edu)
{
	for (struct job *job = queue; job < queue + FRAMES; job++) {
		sem_wait(&queued);
		device_must(edu_copy(edu, job->to, job->from, FRAME_SIZE));
		must(dmp_complete(stream, job->point));
	}
	return NULL;
}

static uint64_t queue_frame(int frame, const struct dmp_block *results)
{
	struct dmp_options wait = { .deadline = DMP_FOREVER, .label = "input" };
	struct dmp_block input;
	uint64_t point;

	must(dmp_alloc_with(stream, FRAME_SIZE, 0, &wait, &input));
	memset(input.cpu, 'a' + frame, FRAME_SIZE);
	must(dmp_sync(&input, 0, FRAME_SIZE, DMP_TO_DEVICE));

	point = must(dmp_submit(stream));
	queue[frame] = (struct job){ input.dev, results->dev + frame * FRAME_SIZE, point };
	sem_post(&queued);
	must(dmp_free(stream, &input));
	return point;
}

int main(void)
{
	struct dmp_pool *pool = must_have(dmp_open(NULL));
	struct dmp_figures figures;
	struct dmp_block results;
	pthread_t completer;
	uint64_t last = 0;
	struct edu edu;

	device_must(edu_open(&edu));
	must(dmp_alloc(dmp_client_stream(pool), FRAMES * FRAME_SIZE, DMP_ZERO, &results));
	must(dmp_sync(&results, 0, results.size, DMP_TO_DEVICE));
	stream = must_have(dmp_stream_create(pool));
	must(dmp_use(stream, &results));
	must(dmp_set_setting(stream, DMP_SETTING_LIMIT, IN_FLIGHT * FRAME_SIZE));
	sem_init(&queued, 0, 0);
	if (pthread_create(&completer, NULL, run_device, &edu))
		errx(EXIT_FAILURE, "cannot start the completion thread");

	for (int frame = 0; frame < FRAMES; frame++)
		last = queue_frame(frame, &results);
	must(dmp_wait(stream, last, DMP_FOREVER));
	pthread_join(completer, NULL);

	must(dmp_sync(&results, 0, results.size, DMP_FROM_DEVICE));
	for (int i = 0; i < FRAMES * FRAME_SIZE; i++)
		if (((char *)results.cpu)[i] != 'a' + i / FRAME_SIZE)
			errx(EXIT_FAILURE, "frame %d was overwritten in flight", i / FRAME_SIZE);
	must(dmp_get_figures(stream, &figures));
	printf("%d frames arrived intact, through the memory of %d\n", FRAMES,
	       (int)(figures.peak_held / FRAME_SIZE));

	must(dmp_free(NULL, &results));
	dmp_close(pool);
	edu_close(&edu);
	return 0;
}
