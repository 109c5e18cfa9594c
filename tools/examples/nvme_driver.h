/* SPDX-License-Identifier: MIT */
/*
 * As little of a polling NVMe driver as nvme.c needs. It takes a controller
 * with SGLs and sectors of 512 bytes, such as QEMU's, on a little-endian
 * machine whose DMA is coherent. A failure ends the program.
 */
#ifndef NVME_DRIVER_H
#define NVME_DRIVER_H

#include <devmempool.h>

#define NVME_SECTOR	512
#define NVME_ENTRIES	128

enum nvme_opcode {
	NVME_WRITE = 1,
	NVME_READ = 2,
};

/* A pair of rings, for one thread, with fewer than NVME_ENTRIES commands in flight. */
struct nvme_queue {
	struct dmp_block commands, completions;
	volatile uint32_t *tail_doorbell, *head_doorbell;
	unsigned int started, reaped;
};

/* Starts the controller that @stream's region is bound to, with @count I/O queues. Needs root. */
void nvme_open(struct dmp_stream *stream, struct nvme_queue *queues, unsigned int count);
/* Stops the controller, after which it touches no memory. */
void nvme_reset(void);

/* Queues a command for all of @block. The controller sees it after nvme_ring(). */
void nvme_start(struct nvme_queue *queue, uint16_t id, enum nvme_opcode opcode, uint32_t namespace,
		uint32_t sector, const struct dmp_block *block);
void nvme_ring(struct nvme_queue *queue);
/* Returns the id of a command that has completed, or -1 if none has. */
int nvme_reap(struct nvme_queue *queue);

#endif
