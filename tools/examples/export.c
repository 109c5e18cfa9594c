// SPDX-License-Identifier: MIT
/*
 * A block becomes a read-only dma-buf, and outlives its pool. A consumer maps
 * it for the CPU, and another pool imports it for the device.
 */
#include <linux/dma-buf.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "edu.h"
#include "example.h"

static const char message[] = "a frame that has outlived its producer";

static int produce(void)
{
	struct dmp_pool *pool = must_have(dmp_open(NULL));
	struct dmp_stream *stream = must_have(dmp_stream_create(pool));
	struct dmp_block frame;
	int dmabuf;

	must(dmp_alloc(stream, sizeof(message), DMP_EXPORTABLE | DMP_ZERO, &frame));
	memcpy(frame.cpu, message, sizeof(message));
	must(dmp_sync(&frame, 0, sizeof(message), DMP_TO_DEVICE));
	dmabuf = must(dmp_export(&frame, DMP_READ_ONLY));
	must(dmp_free(stream, &frame));
	dmp_close(pool);
	return dmabuf;
}

static void check(const char *reader, const char *text)
{
	if (memcmp(text, message, sizeof(message)))
		errx(EXIT_FAILURE, "%s read something else", reader);
	printf("%s read: %s\n", reader, text);
}

static void read_by_cpu(int dmabuf)
{
	struct dma_buf_sync start = { DMA_BUF_SYNC_START | DMA_BUF_SYNC_READ };
	struct dma_buf_sync end = { DMA_BUF_SYNC_END | DMA_BUF_SYNC_READ };
	char *text = mmap(NULL, sizeof(message), PROT_READ, MAP_SHARED, dmabuf, 0);

	if (text == MAP_FAILED || ioctl(dmabuf, DMA_BUF_IOCTL_SYNC, &start))
		err(EXIT_FAILURE, "cannot read the dma-buf");
	check("the CPU", text);
	ioctl(dmabuf, DMA_BUF_IOCTL_SYNC, &end);
	munmap(text, sizeof(message));
}

static void read_by_device(int dmabuf)
{
	struct dmp_pool *pool = must_have(dmp_open(NULL));
	struct dmp_stream *stream = must_have(dmp_stream_create(pool));
	struct dmp_block frame, copy;
	struct edu edu;
	int64_t point;

	device_must(edu_open(&edu));
	must(dmp_import(stream, dmabuf, DMP_READ_ONLY, NULL, &frame));
	must(dmp_alloc(stream, sizeof(message), DMP_ZERO, &copy));
	must(dmp_sync(&copy, 0, copy.size, DMP_TO_DEVICE));

	point = must(dmp_submit(stream));
	device_must(edu_copy(&edu, copy.dev, frame.dev, copy.size));
	must(dmp_complete(stream, point));

	must(dmp_sync(&copy, 0, copy.size, DMP_FROM_DEVICE));
	check("the device", copy.cpu);
	must(dmp_free(stream, &frame));
	must(dmp_free(stream, &copy));
	dmp_close(pool);
	edu_close(&edu);
}

int main(void)
{
	int dmabuf = produce();

	read_by_cpu(dmabuf);
	read_by_device(dmabuf);
	/* Only now can anyone have the memory again. */
	close(dmabuf);
	return 0;
}
