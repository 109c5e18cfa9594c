// SPDX-License-Identifier: MIT
/*
 * A wild worker: threads that share handles without any locking, send arguments
 * that are nearly right, scribble on shared pages and lease tables, and have
 * the kernel's allocations fail. They check only that every errno is a documented
 * one, and that they see no foreign byte.
 */
#include <pthread.h>
#include <stddef.h>

#include "../common/inject.h"
#include "fuzz.h"

#define POT		32
#define STREAMS		4
#define BUFFER		4096
#define TABLE_BYTES	(64 * PAGE)
/* So few that the threads, and the steps of one, meet on them. */
#define NODES		12

enum field_type {
	END, FLAGS, SMALL, STREAM, HANDLE, CLIENT, LENGTH, POWER, POINT, DEADLINE, DESCRIPTOR, COUNT,
	/* An import of a pool, a grant to that, and a file that has only the worker's mark. */
	ATTACHMENT, GRANT, MODEL,
	/* An address in memory that has been lent. */
	LENT,
	/* For a lease: a link to a node, the version, and the bytes of the table. */
	LINK, VERSION, MAPPED,
	/* The size of an array's entries. */
	ENTRY,
	/* From here on they are pointers, which are never mutated: it would be our own memory. */
	LABEL, OUTPUT, LENGTHS, HANDLES, RANGES,
};

struct field {
	enum field_type type;
	unsigned int offset;
	unsigned int size;
	/* FLAGS: their mask. SMALL: its bound. ENTRY: the right size. */
	unsigned int detail;
	/* Left 0 but for one call in so many. */
	unsigned int rarity;
};

struct command {
	unsigned long request;
	unsigned int size;
	unsigned int weight;
	struct field fields[18];
};

#define FIELD(arg, name, type, detail, rarity)					\
	{ type, offsetof(struct devmempool_##arg, name),			\
	  sizeof(((struct devmempool_##arg *)0)->name), detail, rarity }
#define F(arg, name, type)		FIELD(arg, name, type, 0, 1)
#define RARE(arg, name, type)		FIELD(arg, name, type, 0, 10)
#define BITS(arg, mask)			FIELD(arg, flags, FLAGS, mask, 1)
#define SIZE_OF(arg, name, entry)	FIELD(arg, name, ENTRY, sizeof(struct devmempool_##entry), 1)
#define COMMAND(name, weight, ...)	{ DEVMEMPOOL_IOC_##name, sizeof(struct ARG_##name), \
					  weight, { __VA_ARGS__ } }
#define ALLOC_WITH(weight, ...)								\
	COMMAND(ALLOC, weight, BITS(alloc, 15), F(alloc, stream, STREAM),		\
		F(alloc, blocks, OUTPUT), F(alloc, count, COUNT),			\
		SIZE_OF(alloc, block_size, block), RARE(alloc, alignment, POWER),	\
		F(alloc, deadline, DEADLINE), RARE(alloc, label, LABEL),		\
		RARE(alloc, boundary, POWER), RARE(alloc, highest, LENT),		\
		FIELD(alloc, session, SMALL, 4, 2), __VA_ARGS__)
#define LEASE_WITH(weight, ...)								\
	COMMAND(LEASE, weight, F(lease, stream, STREAM), F(lease, version, VERSION),	\
		FIELD(lease, flags, FLAGS, DEVMEMPOOL_LEASE_AFRESH, 4),			\
		F(lease, table_bytes, MAPPED), FIELD(lease, pages, COUNT, 0, 2), __VA_ARGS__)

static const struct command commands[] = {
	COMMAND(INFO, 1),
	ALLOC_WITH(16, F(alloc, length, LENGTH)),
	ALLOC_WITH(2, F(alloc, lengths, LENGTHS)),
	ALLOC_WITH(16, F(alloc, length, LENGTH), FIELD(alloc, kind, SMALL, 6, 1),
		   FIELD(alloc, slots, COUNT, 0, 4), FIELD(alloc, reserve, LENGTH, 0, 2),
		   RARE(alloc, granule, POWER), RARE(alloc, max_extents, COUNT)),
	COMMAND(FREE, 14, FIELD(free, flags, FLAGS, 1, 4), F(free, handles, HANDLES),
		RARE(free, point, POINT), F(free, count, COUNT)),
	COMMAND(REF, 1, F(handle, handle, HANDLE)),
	COMMAND(USE, 4, F(use, handle, HANDLE), F(use, stream, STREAM)),
	COMMAND(PROMOTE, 4, F(handle, handle, HANDLE)),
	COMMAND(RESIZE, 10, BITS(resize, 3), F(resize, handle, HANDLE), F(resize, length, LENGTH),
		F(resize, deadline, DEADLINE)),
	COMMAND(QUERY, 2, F(query, handle, HANDLE), F(query, extents, OUTPUT),
		F(query, capacity, COUNT), SIZE_OF(query, extent_size, extent)),
	COMMAND(SYNC, 2, F(sync, ranges, RANGES), F(sync, count, COUNT),
		SIZE_OF(sync, range_size, sync_range)),
	COMMAND(EXPORT, 4, BITS(export, 1), F(export, handle, HANDLE)),
	COMMAND(EXPORT, 2, FIELD(export, flags, SMALL, 4, 1), F(export, handle, STREAM)),
	COMMAND(GRANT, 6, F(grant, handle, HANDLE), F(grant, attachment, ATTACHMENT)),
	COMMAND(GRANT, 2, BITS(grant, 1), F(grant, attachment, ATTACHMENT)),
	COMMAND(ACCEPT, 8, F(accept, stream, STREAM), F(accept, attachment, ATTACHMENT),
		F(accept, grant, GRANT)),
	COMMAND(LOAD, 4, F(load, fd, MODEL), RARE(load, offset, LENGTH), FIELD(load, length, POWER, 0, 2),
		F(load, deadline, DEADLINE)),
	COMMAND(IMPORT, 3, BITS(import, 1), F(import, stream, STREAM), RARE(import, label, LABEL),
		FIELD(import, session, SMALL, 4, 2), F(import, fd, DESCRIPTOR)),
	COMMAND(SESSION_FREE, 2, FIELD(session_free, flags, FLAGS, 1, 2),
		FIELD(session_free, session, SMALL, 4, 1)),
	COMMAND(STREAM_CREATE, 4, BITS(stream_create, 1)),
	COMMAND(STREAM_DESTROY, 3, F(stream_destroy, stream, STREAM)),
	COMMAND(SUBMIT, 4, F(point, stream, STREAM)),
	COMMAND(COMPLETE, 8, F(point, stream, STREAM), F(point, point, POINT)),
	COMMAND(WAIT, 2, F(point, stream, STREAM), F(point, point, POINT),
		F(point, deadline, DEADLINE)),
	COMMAND(WATCH, 2, F(point, stream, STREAM), F(point, point, POINT)),
	COMMAND(FENCE, 3, F(fence, stream, STREAM), F(fence, point, POINT), F(fence, fd, DESCRIPTOR)),
	COMMAND(CONFIGURE, 3, BITS(configure, 63), F(configure, stream, STREAM),
		F(configure, unit, POWER), F(configure, limit, LENGTH), F(configure, keep_idle, LENGTH),
		F(configure, layer_spans, COUNT), F(configure, direct_from, LENGTH)),
	COMMAND(CONFIGURE, 2, BITS(configure, 64), F(configure, stream, STREAM),
		F(configure, address, POWER)),
	COMMAND(FIX, 1, F(fix, stream, STREAM), F(fix, length, LENGTH), F(fix, deadline, DEADLINE)),
	COMMAND(RECYCLE, 2, F(recycle, stream, STREAM), RARE(recycle, keep, LENGTH)),
	COMMAND(HOLD, 1, BITS(hold, 1)),
	COMMAND(GRACE, 1, BITS(grace, 1), F(grace, grace_ms, LENGTH)),
	COMMAND(STATS, 2, BITS(stats, 1), RARE(stats, client, CLIENT), RARE(stats, stream, STREAM)),
	COMMAND(LIST, 10, BITS(list, 1), RARE(list, client, CLIENT), RARE(list, stream, STREAM),
		RARE(list, cursor, LENGTH), F(list, entries, OUTPUT), FIELD(list, table, SMALL, 14, 1),
		FIELD(list, entry_size, ENTRY, 1536, 1), F(list, capacity, COUNT)),
	COMMAND(RECORD, 1, RARE(record, pid, COUNT), F(record, capacity, COUNT)),
	COMMAND(LIMIT, 1, F(limit, uid, COUNT), F(limit, limit, LENGTH)),
	COMMAND(RELEASE, 1, RARE(clients, client, CLIENT)),
	COMMAND(RECLAIM, 1, RARE(clients, client, CLIENT)),
	LEASE_WITH(16, F(lease, length, LENGTH), RARE(lease, alignment, POWER),
		   FIELD(lease, returned[0], LINK, 0, 2), FIELD(lease, returned[1], LINK, 0, 4),
		   RARE(lease, returned[3], LINK)),
	LEASE_WITH(16, FIELD(lease, length, SMALL, 20000, 1)),
	COMMAND(REGION_DESTROY, 1),
};

static const int documented[] = {
	0, EAGAIN, ENOBUFS, EDQUOT, ENOSPC, ENOMEM, EMFILE, EINVAL, EOVERFLOW, ERANGE, ENOENT, EBUSY,
	EBADF, EMSGSIZE, ETIMEDOUT, EINTR, EPERM, EFAULT, EOPNOTSUPP, E2BIG, ENOTTY, EALREADY,
	EPROTO, EIO, ESTALE,
};

/* A lease, by where its parts are in the table, and a hole that it was once offered. */
struct lease {
	uint64_t stream;
	uint32_t head;
	uint32_t nodes;
	struct devmempool_node lent;
};

/* What the threads have learnt. They race for it on purpose. */
static struct {
	uint64_t handles[POT];
	uint64_t streams[STREAMS];
	struct devmempool_stream_page *pages[STREAMS];
	int descriptors[STREAMS];
	uint8_t *table;
	struct lease leases[STREAMS];
	unsigned int latest;
	uint64_t attachment, grants[STREAMS];
	int model;
} pot;

struct wild {
	struct client *client;
	uint64_t random;
	int injector;
	/* Each has BUFFER bytes, and then a page that cannot be touched. */
	uint8_t *arg, *input, *output;
};

static uint64_t below(struct wild *wild, uint64_t bound)
{
	return random_below(&wild->random, bound ?: 1);
}

#define ANY(wild, array)	((array)[below(wild, ARRAY_SIZE(array))])

/* Near a power of two, or near the end of the range. */
static uint64_t awkward(struct wild *wild)
{
	uint64_t near = below(wild, 4) ? 1ULL << below(wild, 64) : -PAGE * below(wild, 2);

	return below(wild, 8) ? near + below(wild, 3) - 1 : random_next(&wild->random);
}

static uint64_t make_value(struct wild *wild, enum field_type type, unsigned int detail);

static uint64_t make_array(struct wild *wild, enum field_type type)
{
	uint64_t *words = (void *)wild->input;

	for (int i = 0; i < 16; i++) {
		enum field_type range[] = { HANDLE, COUNT, COUNT, COUNT };

		words[i] = make_value(wild, type == RANGES ? range[i % 4] :
					    type == HANDLES ? HANDLE : LENGTH, 0);
	}
	return PTR(words);
}

static uint64_t make_value(struct wild *wild, enum field_type type, unsigned int detail)
{
	const struct lease *lease = &pot.leases[pot.latest];

	if (!below(wild, 60))
		return type < LABEL ? awkward(wild) : below(wild, 2) * PTR(wild->output + BUFFER - 4);
	switch (type) {
	case FLAGS:
		return random_next(&wild->random) & random_next(&wild->random) & detail;
	case SMALL:
		return below(wild, detail);
	case STREAM:
		return below(wild, 4) ? ANY(wild, pot.streams) : 0;
	case HANDLE:
		return ANY(wild, pot.handles);
	case CLIENT:
		return wild->client->info.out_client + below(wild, 9) - 4;
	case LENGTH:
		return below(wild, 2) ? below(wild, 64ULL << below(wild, 14)) : below(wild, 16) * PAGE;
	case POWER:
		return 1ULL << below(wild, 18);
	case POINT:
		return below(wild, 6) | (below(wild, 8) ? 0 : DEVMEMPOOL_AND_EARLIER);
	case DEADLINE:
		return below(wild, 6) ? 0 : now() + below(wild, 10 * MS);
	case DESCRIPTOR:
		return ANY(wild, pot.descriptors);
	case ATTACHMENT:
		return below(wild, 8) ? pot.attachment : ANY(wild, pot.handles);
	case GRANT:
		return ANY(wild, pot.grants);
	case MODEL:
		return below(wild, 8) ? pot.model : ANY(wild, pot.descriptors);
	case COUNT:
		return below(wild, 3) ? 1 : below(wild, 5);
	case LENT:
		return lease->lent.start +
		       below(wild, (lease->lent.end - lease->lent.start) / 512 + 2) * 512;
	case LINK:
		return lease->nodes - lease->head + below(wild, NODES) * sizeof(lease->lent);
	case VERSION:
		return DEVMEMPOOL_LEASE_VERSION;
	case MAPPED:
		return TABLE_BYTES;
	case ENTRY:
		return detail;
	case LABEL:
		return PTR("a label that is longer than any label may be" + below(wild, 44));
	case OUTPUT:
		return PTR(wild->output);
	default:
		return make_array(wild, type);
	}
}

static void make_argument(struct wild *wild, const struct command *command)
{
	memset(wild->arg, 0, BUFFER);
	memcpy(wild->arg, &command->size, sizeof(uint32_t));
	if (!below(wild, 10))
		((uint32_t *)wild->arg)[below(wild, command->size / 4 + 1)] = awkward(wild);
	if (!below(wild, 30))
		*(uint32_t *)wild->arg = below(wild, 2 * command->size);
	if (command->request == DEVMEMPOOL_IOC_ALLOC)
		((struct devmempool_alloc *)wild->arg)->lengths = 0;
	for (const struct field *field = command->fields; field->type; field++) {
		bool wanted = !below(wild, field->rarity);
		uint64_t value = wanted ? make_value(wild, field->type, field->detail) : 0;

		if (wanted || field->type >= LABEL)
			memcpy(wild->arg + field->offset, &value, field->size);
	}
}

static void keep_descriptor(struct wild *wild, int fd)
{
	int old = __atomic_exchange_n(&ANY(wild, pot.descriptors), fd, __ATOMIC_RELAXED);

	if (old > 0)
		close(old);
}

/* Looks at memory that may or may not be ours by now, and marks it if it is. */
static void touch(struct wild *wild, uint8_t *cell)
{
	if (mark_probe(cell, wild->client->worker->mark))
		try_write(cell, wild->client->worker->mark);
}

static void keep_block(struct wild *wild, const struct devmempool_block *block)
{
	uint8_t *memory;

	ANY(wild, pot.handles) = block->handle;
	if (!wild->client->base || !block->length || block->kind == DEVMEMPOOL_KIND_IMPORTED)
		return;
	if (block->offset < wild->client->info.out_region_size) {
		touch(wild, wild->client->base + block->offset);
		return;
	}
	memory = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, wild->client->fd, block->offset);
	if (memory == MAP_FAILED)
		return;
	touch(wild, memory);
	munmap(memory, PAGE);
}

static void keep_stream(struct wild *wild, const struct devmempool_stream_create *made)
{
	unsigned int i = below(wild, STREAMS);
	void *page = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, wild->client->fd,
			  made->out_page_offset);

	pot.streams[i] = made->out_stream;
	/* The old one stays mapped, since another thread may be writing to it. */
	if (page != MAP_FAILED)
		pot.pages[i] = page;
}

/* NULL unless that page of the table has been dealt. Once it has, it stays. */
static void *in_table(uint32_t offset)
{
	return offset < TABLE_BYTES && try_read(pot.table + offset) >= 0 ? pot.table + offset : NULL;
}

static void keep_lease(struct wild *wild, const struct devmempool_lease *reply)
{
	struct devmempool_lease_head *head = reply->out_open ? in_table(reply->out_head) : NULL;
	unsigned int i = 0;
	struct lease *lease;

	if (!head)
		return;
	CHECK_LE(reply->out_offers, DEVMEMPOOL_LEASE_OFFERS);
	while (i < STREAMS && pot.leases[i].stream != reply->stream)
		i++;
	i = i < STREAMS ? i : below(wild, STREAMS);
	lease = &pot.leases[i];
	if (lease->stream != reply->stream)
		*lease = (struct lease){ reply->stream, reply->out_head, reply->out_head };
	if (reply->out_bytes)
		lease->nodes = reply->out_head + reply->out_nodes;
	for (uint32_t offer = 0; offer < reply->out_offers; offer++) {
		lease->lent = head->offers[offer];
		if (below(wild, 8))
			head->offers[offer].tag = 0;
	}
	pot.latest = i;
}

static void keep_results(struct wild *wild, const struct command *command)
{
	const struct devmempool_alloc *alloc = (void *)wild->arg;

	if (alloc->size < command->size)
		return;
	if (command->request == DEVMEMPOOL_IOC_ALLOC && alloc->blocks == PTR(wild->output))
		keep_block(wild, (void *)wild->output);
	else if (command->request == DEVMEMPOOL_IOC_RESIZE)
		keep_block(wild, &((struct devmempool_resize *)wild->arg)->out_block);
	else if (command->request == DEVMEMPOOL_IOC_IMPORT)
		keep_block(wild, &((struct devmempool_import *)wild->arg)->out_block);
	else if (command->request == DEVMEMPOOL_IOC_EXPORT)
		keep_descriptor(wild, ((struct devmempool_export *)wild->arg)->out_fd);
	else if (command->request == DEVMEMPOOL_IOC_LOAD)
		keep_descriptor(wild, ((struct devmempool_load *)wild->arg)->out_fd);
	else if (command->request == DEVMEMPOOL_IOC_GRANT)
		ANY(wild, pot.grants) = ((struct devmempool_grant *)wild->arg)->out_grant;
	else if (command->request == DEVMEMPOOL_IOC_ACCEPT)
		keep_block(wild, &((struct devmempool_accept *)wild->arg)->out_block);
	else if (command->request == DEVMEMPOOL_IOC_STREAM_CREATE)
		keep_stream(wild, (void *)wild->arg);
	else if (command->request == DEVMEMPOOL_IOC_LEASE)
		keep_lease(wild, (void *)wild->arg);
}

static int call(struct wild *wild, const struct command *command)
{
	return ioctl(wild->client->fd, command->request, wild->arg) ? errno : 0;
}

/* A signal whose frame could not be copied would be fatal. So none comes, and nothing may wait. */
static int call_with_a_failure(struct wild *wild, const struct command *command)
{
	sigset_t all, before;
	int error;

	for (const struct field *field = command->fields; field->type; field++)
		if (field->type == DEADLINE)
			memset(wild->arg + field->offset, 0, field->size);
	sigfillset(&all);
	pthread_sigmask(SIG_BLOCK, &all, &before);
	inject_arm(wild->injector, 1 + below(wild, 12));
	error = call(wild, command);
	inject_disarm(wild->injector);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	return error;
}

static void send_command(struct wild *wild)
{
	bool inject = wild->injector >= 0 && !below(wild, 8);
	const struct command *command;
	int error;

	do {
		command = &ANY(wild, commands);
	} while (below(wild, 16) >= command->weight);
	context("command %#lx of the wild worker with seed %#llx on %s", command->request,
		(unsigned long long)wild->client->worker->seed, wild->client->worker->node);
	make_argument(wild, command);
	error = inject ? call_with_a_failure(wild, command) : call(wild, command);
	if (!error)
		keep_results(wild, command);
	for (size_t i = 0; i < ARRAY_SIZE(documented); i++)
		if (error == documented[i])
			return;
	FAIL("errno %d is not in the ABI", error);
}

static void scribble(struct wild *wild)
{
	struct devmempool_stream_page *page = ANY(wild, pot.pages);
	uint32_t tail;

	if (!page || try_read(page) < 0)
		return;
	tail = page->tail % DEVMEMPOOL_RING_ENTRIES;
	switch (below(wild, 8)) {
	case 0:
		page->submitted = make_value(wild, POINT, 0);
		break;
	case 1:
		page->completed = make_value(wild, POINT, 0);
		break;
	case 2:
		page->tail = below(wild, 2) ? awkward(wild) : below(wild, DEVMEMPOOL_RING_ENTRIES);
		break;
	case 3:
		((uint64_t *)page)[below(wild, 32)] = awkward(wild);
		break;
	default:
		page->ring[tail].handle = make_value(wild, HANDLE, 0);
		page->ring[tail].point = make_value(wild, POINT, 0);
		page->tail = (tail + 1) % DEVMEMPOOL_RING_ENTRIES;
	}
}

static uint64_t any_stamp(struct wild *wild)
{
	return below(wild, 2) ? make_value(wild, POINT, 0) : 0;
}

/* Its label may have no end. It lies over two nodes, which others take for nodes still. */
static void scribble_note(struct wild *wild, struct devmempool_note *note)
{
	*note = (struct devmempool_note){
		.session = make_value(wild, SMALL, 4),
		.stamp = any_stamp(wild),
		.references = make_value(wild, COUNT, 0),
		.slots = below(wild, 4) ? 0 : make_value(wild, COUNT, 0),
		.user = below(wild, 2) ? 0 : make_value(wild, STREAM, 0),
		.user_point = any_stamp(wild),
		.exportable = make_value(wild, SMALL, 2),
	};
	memset(note->label, below(wild, 4) ? 'a' : below(wild, 256),
	       below(wild, sizeof(note->label) + 1));
}

/* Mostly what looks right, so that blocks and holes overlap, and handles get used. */
static void scribble_node(struct wild *wild, const struct lease *lease,
			  struct devmempool_lease_head *head, struct devmempool_node *node)
{
	uint64_t slot = DEVMEMPOOL_FIRST_LEASED_SLOT + ((uint8_t *)node - pot.table) / sizeof(*node);
	uint64_t pending = (1 + below(wild, 1000)) << DEVMEMPOOL_HANDLE_SLOT_BITS | slot;
	uint64_t tags[] = { pending, pending | DEVMEMPOOL_LEASED_HANDLE, 1 + below(wild, 500),
			    pending | DEVMEMPOOL_LEASED_HANDLE };
	uint64_t start = make_value(wild, LENT, 0), offset = start + lease->lent.to_offset;
	struct devmempool_note *note;

	node->start = start;
	node->end = below(wild, 4) ? start + 512 * (1 + make_value(wild, SMALL, 8)) : lease->lent.end;
	node->to_offset = below(wild, 8) ? lease->lent.to_offset : awkward(wild);
	node->slack = make_value(wild, SMALL, 512);
	node->stamp = any_stamp(wild);
	node->taken = below(wild, 8) ? 0 : make_value(wild, SMALL, 6);
	node->note = below(wild, 2) ? 0 : make_value(wild, LINK, 0);
	note = node->note ? in_table((lease->head + node->note) & -sizeof(*note)) : NULL;
	if (note) {
		node->note = (uint8_t *)note - (uint8_t *)head;
		head->has_notes = below(wild, 16);
		scribble_note(wild, note);
	}
	node->tag = ANY(wild, tags);
	if (node->tag & DEVMEMPOOL_LEASED_HANDLE)
		ANY(wild, pot.handles) = node->tag;
	if (wild->client->base && offset < wild->client->info.out_region_size)
		touch(wild, wild->client->base + offset / CELL * CELL);
}

/* Changes a node back and forth, while the other thread or another client has the module read it. */
static void flicker(struct wild *wild, volatile uint32_t *lock, volatile uint64_t *word)
{
	uint64_t values[] = { *word, below(wild, 2) ? awkward(wild) : make_value(wild, LENT, 0) };
	uint32_t step = below(wild, 3);

	for (unsigned int i = 2 * below(wild, 20000) + 1; i--;) {
		*word = values[i % 2];
		*lock += step;
	}
}

static void scribble_on_table(struct wild *wild)
{
	struct devmempool_lease_head *head;
	struct devmempool_node *node;
	struct lease lease;

	if (!below(wild, 8))
		pot.latest = below(wild, STREAMS);
	lease = pot.leases[pot.latest];
	head = lease.stream ? in_table(lease.head) : NULL;
	node = in_table(lease.nodes + below(wild, NODES) * sizeof(*node));
	if (!head || !node)
		return;
	if (!below(wild, 10))
		node = &head->offers[below(wild, 3)];
	switch (below(wild, 12)) {
	case 0:
		((uint64_t *)node)[below(wild, sizeof(*node) / 8)] = awkward(wild);
		break;
	case 1:
		(&head->allocations)[below(wild, 6)] = make_value(wild, LENGTH, 0);
		break;
	case 2:
		(&head->lock)[below(wild, 3)] = make_value(wild, SMALL, 2);
		break;
	case 3:
		/* As a holder that has stopped, or has gone on. */
		head->lock++;
		break;
	case 4:
		flicker(wild, &head->lock, (uint64_t *)node + below(wild, sizeof(*node) / 8));
		break;
	default:
		scribble_node(wild, &lease, head, node);
	}
}

/* Any offset, at any protection. Only the region itself is known to hold marks alone. */
static void map_anything(struct wild *wild)
{
	uint64_t offset = awkward(wild) & ~(PAGE - 1), length = (1 + below(wild, 3)) * PAGE;
	uint8_t *memory = mmap(NULL, length, below(wild, 2) ? PROT_READ : PROT_READ | PROT_WRITE,
			       below(wild, 8) ? MAP_SHARED : MAP_PRIVATE, wild->client->fd, offset);

	if (memory == MAP_FAILED)
		return;
	if (offset < wild->client->info.out_region_size)
		mark_probe(memory, wild->client->worker->mark);
	try_read(memory + length - 1);
	munmap(memory, length);
}

static void offer_or_signal_fence(struct wild *wild)
{
	const struct fence *fence = &ANY(wild, ANY(wild, wild->client->fences));

	if (below(wild, 4))
		keep_descriptor(wild, CHECK_SYS(dup(fence->fd)));
	else
		fence_signal(fence);
}

/* Takes the steps to a grant in their order, which chance would seldom do. Any of them may fail. */
static void share_a_pool(struct wild *wild)
{
	struct devmempool_export export = ARG(EXPORT, .flags = DEVMEMPOOL_DMABUF_FIXED_POOL,
					      .handle = ANY(wild, pot.streams));
	struct devmempool_import import = ARG(IMPORT, .flags = below(wild, 2));
	struct devmempool_grant grant = ARG(GRANT);
	struct devmempool_block block;
	int fd = wild->client->fd;

	(void)TRY(fd, FIX, .stream = export.handle, .length = 4 * PAGE);
	if (CALL(fd, EXPORT, &export))
		return;
	import.fd = export.out_fd;
	if (!CALL(fd, IMPORT, &import))
		ANY(wild, pot.handles) = pot.attachment = import.out_block.handle;
	keep_descriptor(wild, export.out_fd);
	while (below(wild, 4) && !TRY_ALLOC(fd, &block, .stream = export.handle, .length = 512)) {
		grant.handle = ANY(wild, pot.handles) = block.handle;
		grant.attachment = pot.attachment;
		if (!CALL(fd, GRANT, &grant))
			ANY(wild, pot.grants) = grant.out_grant;
	}
}

/* Loads then meet a file that is too short, or that changes under them. */
static void rewrite_model(struct wild *wild)
{
	uint8_t mark = wild->client->worker->mark;

	CHECK_SYS(ftruncate(pot.model, below(wild, 32) * PAGE));
	CHECK_EQ(pwrite(pot.model, &mark, 1, below(wild, 32) * PAGE), 1);
}

static uint8_t *guarded_buffer(void)
{
	uint8_t *memory = shared_memory(2 * PAGE);

	CHECK_SYS(mprotect(memory + PAGE, PAGE, PROT_NONE));
	return memory + PAGE - BUFFER;
}

static void *run_thread(void *arg)
{
	struct wild *wild = arg;
	struct client *client = wild->client;

	wild->injector = inject_open();
	while (worker_step(client->worker)) {
		unsigned int lot = below(wild, 54);

		if (lot < 6)
			scribble(wild);
		else if (lot < 7)
			map_anything(wild);
		else if (lot < 9 && client->nr_fences)
			offer_or_signal_fence(wild);
		else if (lot < 11 && client->base)
			touch(wild, client->base + below(wild, client->info.out_region_size / CELL) * CELL);
		else if (lot < 23)
			scribble_on_table(wild);
		else if (lot < 24)
			share_a_pool(wild);
		else if (lot < 25)
			rewrite_model(wild);
		else
			send_command(wild);
	}
	_exit(EXIT_SUCCESS);
}

void run_wild(struct client *client)
{
	struct wild wilds[MAX_THREADS];
	pthread_t threads[MAX_THREADS];

	pot.table = mmap(NULL, TABLE_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, client->fd,
			 DEVMEMPOOL_TABLE_OFFSET);
	CHECK(pot.table != MAP_FAILED);
	pot.model = CHECK_SYS(memfd_create("model", 0));
	for (int i = 0; i < MAX_THREADS; i++) {
		wilds[i] = (struct wild){ .client = client, .random = client->worker->seed + i,
					  .arg = guarded_buffer(), .input = guarded_buffer(),
					  .output = guarded_buffer() };
		CHECK_EQ(pthread_create(&threads[i], NULL, run_thread, &wilds[i]), 0);
	}
	/* A mutated deadline may be for ever. */
	for (int i = 0;; i++) {
		sleep_ms(100);
		pthread_kill(threads[i % MAX_THREADS], SIGUSR1);
	}
}
