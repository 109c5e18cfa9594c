/* SPDX-License-Identifier: MIT */
/* What the hardware tests share: the edu device, the set-up under test, and the module. */
#ifndef HARDWARE_RIG_H
#define HARDWARE_RIG_H

#include "edu.h"
#include "harness.h"

#define CAP(name)	DEVMEMPOOL_CAP_##name
#define BACKING(name)	DEVMEMPOOL_BACKING_##name
#define EXPORTABLE	DEVMEMPOOL_ALLOC_EXPORTABLE
#define READ_ONLY	DEVMEMPOOL_DMABUF_READ_ONLY

/* The range that the guests of the reserved set-up keep from the kernel. */
#define RESERVED_BASE	0x20000000ULL
#define RESERVED_SIZE	(32 * MIB)

/* Opened on first use. */
struct edu *engine(void);
/* The device's PCI address. */
const char *edu_name(void);
/* The path of one of its files in sysfs, good until the next call. */
const char *edu_file(const char *name);
void edu_bind_driver(const char *module, const char *driver);
void edu_unbind_driver(void);

/* A request for a region that is bound to edu: region_create(BOUND(.length = MIB)) */
#define BOUND(...)	bound_to_edu(ARG(REGION_CREATE, __VA_ARGS__))
struct devmempool_region_create bound_to_edu(struct devmempool_region_create arg);

/*
 * A region of SETUP_SIZE that edu can reach. $SETUP says which kind: system (the
 * default), cma, reserved, or the path of a node that is there already.
 */
#define SETUP_SIZE	(8 * MIB)
const char *setup_region(void);
struct devmempool_region_create setup_request(void);

struct devmempool_info region_info(const char *node);
bool region_can(const char *node, uint64_t capability);
int try_destroy(const char *name);
/* Waits out clients that are ending in the background. */
void destroy(const char *name);

/* Bytes that differ with their position and with @seed. */
void fill_pattern(void *memory, size_t length, unsigned int seed);
void check_pattern(const void *memory, size_t length, unsigned int seed);

/* Maps the pages around part of a contiguous block. */
uint8_t *map_part(int fd, uint64_t offset, uint64_t length);
int try_sync(int fd, uint64_t handle, uint64_t offset, uint64_t length, uint32_t direction);
#define TO_DEVICE(fd, block, offset, length) \
	CHECK_OK(try_sync(fd, (block).handle, offset, length, DEVMEMPOOL_SYNC_TO_DEVICE))
#define FROM_DEVICE(fd, block, offset, length) \
	CHECK_OK(try_sync(fd, (block).handle, offset, length, DEVMEMPOOL_SYNC_FROM_DEVICE))

/* Has edu write a pattern to @address, or read one there, by way of a block of @fd. */
void device_writes(int fd, uint64_t address, size_t length, unsigned int seed);
void device_reads(int fd, uint64_t address, size_t length, unsigned int seed);
/* Has edu copy between two blocks of a new client, and compares them. */
void check_round_trip(const char *node);
/* Checks that no address of the region needs more than @bits. */
void check_within(const char *node, unsigned int bits);

/* A client of a new small region that is bound to edu. */
int importer_open(void);
/* The dma-buf's descriptor. */
int export_block(int fd, uint64_t handle, uint32_t flags);
void dmabuf_sync(int dmabuf, uint64_t flags);
/* A dma-buf from /dev/dma_heap/NAME, or a negative errno. */
int heap_alloc(int heap, uint64_t length);

/* 0 or a negative errno. */
PRINTF_LIKE(1) int module_load(const char *format, ...);
int module_unload(void);
/* Unloads it if need be. */
void module_ensure_unloaded(void);
/* Loads NAME.ko from $DEVMEMPOOL_MODULES afresh; and unloads it, if it is there. */
void driver_load(const char *name);
void driver_unload(const char *name);

/*
 * Making this region, or loading with these parameters, must fail with @error,
 * log one line that has @cause and a remedy, and leave nothing behind.
 */
void check_refused(struct devmempool_region_create arg, int error, const char *cause);
void check_load_refused(const char *parameters, int error, const char *cause);

#endif
