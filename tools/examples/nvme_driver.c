// SPDX-License-Identifier: MIT
#include <fcntl.h>
#include <limits.h>
#include <linux/pci_regs.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "example.h"
#include "nvme_driver.h"

/* Registers, in words of 32 bits. */
enum { CAP_HIGH = 1, CC = 5, CSTS = 7, AQA = 9, ASQ = 10, ACQ = 12, DOORBELLS = 1024 };

#define DEVICES		"/sys/bus/pci/devices"
#define CLASS		0x010802
#define REGISTERS_SIZE	(8 * KIB)
/* Enabled, with commands of 64 bytes and completions of 16. */
#define CC_RUN		(1 | 6 << 16 | 4 << 20)
#define CSTS_READY	1
#define CSTS_FATAL	2
#define CREATE_SQ	1
#define CREATE_CQ	5
#define CONTIGUOUS	1
#define USE_SGL		0x40

struct command {
	uint8_t opcode, flags;
	uint16_t id;
	uint32_t namespace;
	uint64_t unused[2], address, length;
	uint32_t words[6];
};

struct completion {
	uint32_t unused[3];
	uint16_t id, status;
};

static volatile uint32_t *registers;

static int open_attribute(const char *device, const char *name)
{
	char path[PATH_MAX];
	int fd;

	snprintf(path, sizeof(path), DEVICES "/%s/%s", device, name);
	fd = open(path, O_RDWR);
	if (fd < 0)
		err(EXIT_FAILURE, "%s", path);
	return fd;
}

static void map_registers(const char *device)
{
	uint16_t command = PCI_COMMAND_MEMORY | PCI_COMMAND_MASTER | PCI_COMMAND_INTX_DISABLE;
	int config = open_attribute(device, "config"), bar = open_attribute(device, "resource0");
	uint32_t class;
	char path[PATH_MAX];

	if (pread(config, &class, sizeof(class), PCI_CLASS_REVISION) < 0 || class >> 8 != CLASS)
		errx(EXIT_FAILURE, "%s is no NVMe controller", device);
	/* One that has a driver is somebody's disk, and the example writes to it. */
	snprintf(path, sizeof(path), DEVICES "/%s/driver", device);
	if (!access(path, F_OK))
		errx(EXIT_FAILURE, "%s has a driver", device);
	registers = mmap(NULL, REGISTERS_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, bar, 0);
	if (registers == MAP_FAILED || pwrite(config, &command, sizeof(command), PCI_COMMAND) < 0)
		err(EXIT_FAILURE, "%s", device);
	close(config);
	close(bar);
}

static void configure(uint32_t value)
{
	registers[CC] = value;
	while ((registers[CSTS] ^ value) & CSTS_READY) {
		if (value && registers[CSTS] & CSTS_FATAL)
			errx(EXIT_FAILURE, "the controller does not start");
		usleep(1000);
	}
}

void nvme_reset(void)
{
	configure(0);
}

static void make_queue(struct dmp_stream *stream, struct nvme_queue *queue, unsigned int id)
{
	struct dmp_options options = { .alignment = 4 * KIB, .label = "nvme ring" };
	unsigned int stride = 1 << (registers[CAP_HIGH] & 0xf);

	*queue = (struct nvme_queue){
		.tail_doorbell = &registers[DOORBELLS + 2 * id * stride],
		.head_doorbell = &registers[DOORBELLS + (2 * id + 1) * stride],
	};
	must(dmp_alloc_with(stream, NVME_ENTRIES * sizeof(struct command), 0, &options,
			    &queue->commands));
	must(dmp_alloc_with(stream, NVME_ENTRIES * sizeof(struct completion), DMP_ZERO, &options,
			    &queue->completions));
}

static void push(struct nvme_queue *queue, struct command command)
{
	((struct command *)queue->commands.cpu)[queue->started++ % NVME_ENTRIES] = command;
}

void nvme_start(struct nvme_queue *queue, uint16_t id, enum nvme_opcode opcode, uint32_t namespace,
		uint32_t sector, const struct dmp_block *block)
{
	push(queue, (struct command){
		.opcode = opcode, .flags = USE_SGL, .id = id, .namespace = namespace,
		.address = block->dev, .length = block->size,
		.words = { sector, 0, block->size / NVME_SECTOR - 1 },
	});
}

void nvme_ring(struct nvme_queue *queue)
{
	atomic_thread_fence(memory_order_seq_cst);
	*queue->tail_doorbell = queue->started % NVME_ENTRIES;
}

int nvme_reap(struct nvme_queue *queue)
{
	volatile struct completion *entry = queue->completions.cpu;
	uint16_t id;

	entry += queue->reaped % NVME_ENTRIES;
	/* The controller flips the lowest bit on each lap of the ring. */
	if ((entry->status & 1) == queue->reaped / NVME_ENTRIES % 2)
		return -1;
	atomic_thread_fence(memory_order_acquire);
	id = entry->id;
	if (entry->status >> 1)
		errx(EXIT_FAILURE, "command %u failed with status %#x", id, entry->status >> 1);
	*queue->head_doorbell = ++queue->reaped % NVME_ENTRIES;
	return id;
}

static void create_ring(struct nvme_queue *admin, uint8_t opcode, unsigned int id, uint64_t address)
{
	push(admin, (struct command){
		.opcode = opcode, .address = address,
		.words = { (NVME_ENTRIES - 1) << 16 | id,
			   (opcode == CREATE_SQ ? id << 16 : 0) | CONTIGUOUS },
	});
	nvme_ring(admin);
	while (nvme_reap(admin) < 0)
		usleep(1000);
}

static void set_address(unsigned int index, uint64_t address)
{
	registers[index] = address;
	registers[index + 1] = address >> 32;
}

void nvme_open(struct dmp_stream *stream, struct nvme_queue *queues, unsigned int count)
{
	struct nvme_queue admin;
	struct dmp_info info;

	must(dmp_get_info(dmp_stream_pool(stream), &info));
	if (strncmp(info.device, "pci/", 4))
		errx(EXIT_FAILURE, "bind the region to an NVMe controller that has no driver");
	map_registers(info.device + 4);
	nvme_reset();
	make_queue(stream, &admin, 0);
	registers[AQA] = (NVME_ENTRIES - 1) << 16 | (NVME_ENTRIES - 1);
	set_address(ASQ, admin.commands.dev);
	set_address(ACQ, admin.completions.dev);
	configure(CC_RUN);
	for (unsigned int id = 1; id <= count; id++, queues++) {
		make_queue(stream, queues, id);
		create_ring(&admin, CREATE_CQ, id, queues->completions.dev);
		create_ring(&admin, CREATE_SQ, id, queues->commands.dev);
	}
}
