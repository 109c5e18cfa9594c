// SPDX-License-Identifier: MIT
/* Granting a pool's blocks to its importers. The pool has room for one frame. */
#include <poll.h>
#include <sys/epoll.h>

#include "client.h"

#define FRAME	(64 * KIB)

struct consumer {
	struct client client;
	struct dmp_block pool;
};

static const char *node;
static struct client owner;
static int dmabuf;

static void start(void)
{
	node = system_region(MIB);
	owner = client_start(node);
	CHECK_OK(dmp_fix(owner.stream, FRAME, 0));
	dmabuf = CHECK_OK(dmp_export_fixed(owner.stream, 0));
}

static struct consumer attach(const char *where, unsigned int flags)
{
	struct consumer consumer = { .client = client_start(where) };

	CHECK_OK(dmp_import(consumer.client.stream, dmabuf, flags | DMP_MAP, NULL, &consumer.pool));
	return consumer;
}

static uint64_t grant(const struct dmp_block *block, const struct consumer *to)
{
	return CHECK_OK(dmp_grant(block, to->pool.handle));
}

static int try_accept(const struct consumer *consumer, uint64_t number)
{
	return dmp_accept(consumer->client.stream, &consumer->pool, number, &(struct dmp_block){ 0 });
}

static struct dmp_block take_grant(const struct consumer *consumer, uint64_t number)
{
	struct dmp_block block;

	CHECK_OK(dmp_accept(consumer->client.stream, &consumer->pool, number, &block));
	return block;
}

static bool has_room(void)
{
	struct dmp_block frame;

	if (try_take(owner.stream, FRAME, (struct request){ 0 }, &frame))
		return false;
	drop(frame);
	return true;
}

/* Gives one consumer the only frame. */
static uint64_t grant_frame(const struct consumer *to)
{
	struct dmp_block frame = TAKE(owner.stream, FRAME);
	uint64_t number = grant(&frame, to);

	drop(frame);
	CHECK(!has_room());
	return number;
}

TEST(a_block_is_idle_once_each_has_freed_it_in_its_own_order)
{
	struct dmp_block first, frame, seen[2];
	struct consumer consumers[2];
	uint64_t numbers[2], points[2];

	start();
	consumers[0] = attach(node, DMP_READ_ONLY);
	consumers[1] = attach(system_region(MIB), 0);
	for (int round = 0; round < 40; round++) {
		first = TAKE(owner.stream, 512);
		frame = TAKE(owner.stream, 1000);
		memset(frame.cpu, round, 1000);
		for (int i = 0; i < 2; i++)
			numbers[i] = grant(&frame, &consumers[i]);
		CHECK_ERR(dmp_resize(&frame, 512, 0, 0), EBUSY);
		drop(first);
		drop(frame);
		for (int i = 0; i < 2; i++) {
			seen[i] = take_grant(&consumers[i], numbers[i]);
			CHECK_EQ(seen[i].size, 1000);
			/* Neither region is bound, so both have physical addresses. */
			CHECK_EQ(seen[i].dev, frame.dev);
			CHECK_OK(dmp_sync(&seen[i], 0, 1000, DMP_FROM_DEVICE));
			CHECK_ERR(dmp_sync(&seen[i], 0, seen[i].length + 1, DMP_FROM_DEVICE), ERANGE);
			CHECK_FILLED(seen[i].cpu, 1000, round);
			CHECK_EQ(try_write(seen[i].cpu, round), i ? 0 : -SIGSEGV);
			points[i] = drop_pending(consumers[i].client.stream, seen[i]);
		}
		for (int i = 0; i < 2; i++) {
			CHECK(!has_room());
			finish(consumers[(round + i) % 2].client.stream, points[(round + i) % 2]);
		}
		CHECK(has_room());
	}
}

TEST(a_freed_attachment_keeps_only_what_it_has_accepted)
{
	struct dmp_block halves[2], kept;
	struct consumer writer;

	start();
	writer = attach(node, 0);
	for (int i = 0; i < 2; i++)
		halves[i] = TAKE(owner.stream, FRAME / 2);
	kept = take_grant(&writer, grant(&halves[0], &writer));
	grant(&halves[1], &writer);
	drop(halves[0]);
	drop(halves[1]);
	drop(writer.pool);
	halves[1] = TAKE(owner.stream, FRAME / 2);
	CHECK_ERR(dmp_grant(&halves[1], writer.pool.handle), ENOENT);
	drop(halves[1]);
	CHECK(!has_room());
	drop(kept);
	CHECK(has_room());
}

TEST(a_grant_that_is_stale_used_forged_or_anothers_is_refused)
{
	struct dmp_block frame, outside, seen;
	struct consumer mine, theirs;
	uint64_t number;

	start();
	mine = attach(node, DMP_READ_ONLY);
	theirs = attach(node, DMP_READ_ONLY);
	frame = TAKE(owner.stream, FRAME);
	outside = TAKE(whole_client(&owner), PAGE);
	CHECK_ERR(dmp_grant(&outside, mine.pool.handle), EINVAL);
	CHECK_ERR(dmp_grant(&frame, mine.pool.handle + 1), ENOENT);
	CHECK_ERR(dmp_grant(&frame, 0), ENOENT);
	number = grant(&frame, &mine);

	CHECK_ERR(try_accept(&theirs, number), ENOENT);
	CHECK_ERR(TRY(theirs.client.fd, ACCEPT, .attachment = mine.pool.handle, .grant = number), ENOENT);
	CHECK_ERR(try_accept(&mine, number + 1), ENOENT);
	CHECK_ERR(try_accept(&mine, 0), ENOENT);
	CHECK_ERR(dmp_accept(owner.stream, &frame, number, &seen), EINVAL);
	CHECK_ERR(dmp_revoke(theirs.client.pool, mine.pool.handle), ENOENT);
	/* A call that fails leaves the grant as it was. */
	CHECK_ERR(TRY(mine.client.fd, ACCEPT, .stream = 12345, .attachment = mine.pool.handle,
		      .grant = number), ENOENT);
	seen = take_grant(&mine, number);
	CHECK_ERR(try_accept(&mine, number), ENOENT);
	CHECK_ERR(dmp_grant(&seen, theirs.pool.handle), ENOENT);
	CHECK_ERR(dmp_accept(mine.client.stream, &seen, number, &outside), EINVAL);
	drop(seen);
	CHECK_ERR(try_accept(&mine, number), ENOENT);
	drop(frame);
	CHECK_ERR(dmp_grant(&frame, mine.pool.handle), ENOENT);
	CHECK(has_room());
}

TEST(the_owner_can_wait_or_poll_for_room)
{
	struct pollfd room = { .events = POLLOUT };
	struct consumer consumer;
	struct waiter *waiter;
	struct dmp_block seen;
	struct epoll_event event = { .events = EPOLLOUT | EPOLLET };
	int epoll = CHECK_SYS(epoll_create1(0));

	start();
	room.fd = owner.fd;
	consumer = attach(node, DMP_READ_ONLY);
	seen = take_grant(&consumer, grant_frame(&consumer));
	CHECK_EQ(poll(&room, 1, 0), 0);
	/* An edge is reported only after a wake-up. */
	CHECK_SYS(epoll_ctl(epoll, EPOLL_CTL_ADD, owner.fd, &event));
	drop(seen);
	CHECK_EQ(epoll_wait(epoll, &event, 1, PATIENCE / MS), 1);
	CHECK(has_room());
	CHECK_EQ(poll(&room, 1, 0), 0);

	seen = take_grant(&consumer, grant_frame(&consumer));
	waiter = wait_for_memory(owner.stream, FRAME);
	drop(seen);
	CHECK_OK(waiter_join(waiter));
}

TEST(a_dead_readers_grants_end_at_once_and_it_keeps_the_pool)
{
	for (int accepts = 0; accepts < 2; accepts++) {
		struct consumer reader;
		struct dmp_block frame;
		uint64_t number;
		int fd;

		start();
		fd = observer_open(node);
		reader = attach(node, DMP_READ_ONLY);
		number = grant_frame(&reader);
		if (accepts)
			take_grant(&reader, number);
		next_point(reader.client.stream);
		dmp_close(reader.client.pool);
		frame = TAKE(owner.stream, FRAME);
		CHECK_ERR(dmp_grant(&frame, reader.pool.handle), ENOENT);

		/* Its device may still read, so no other client's data may come there. */
		close(dmabuf);
		dmp_close(owner.pool);
		CHECK_EQ(REGION_BYTES(fd, FIXED), FRAME);
		MUST(fd, RELEASE);
		check_region_whole(node);
	}
}

TEST(a_dead_writer_holds_what_it_has_accepted_and_no_more)
{
	struct dmp_block halves[2];
	struct consumer writer;

	start();
	writer = attach(node, 0);
	halves[0] = TAKE(owner.stream, FRAME / 2);
	halves[1] = TAKE(owner.stream, FRAME / 2);
	take_grant(&writer, grant(&halves[0], &writer));
	grant(&halves[1], &writer);
	drop(halves[0]);
	drop(halves[1]);
	CHECK_ERR(dmp_revoke(owner.pool, writer.pool.handle), EBUSY);
	next_point(writer.client.stream);
	dmp_close(writer.client.pool);
	CHECK_ERR(dmp_revoke(owner.pool, writer.pool.handle), EBUSY);
	CHECK(!has_room());
	halves[0] = TAKE(owner.stream, FRAME / 2);
	CHECK_EQ(halves[0].dev, halves[1].dev);
	drop(halves[0]);
	MUST(owner.fd, RELEASE);
	CHECK(has_room());
}

TEST(so_does_one_whose_own_memory_is_left_to_pins)
{
	struct consumer writer;

	start();
	writer.client = client_start(node);
	CHECK_OK(dmp_fix(writer.client.stream, FRAME, 0));
	CHECK_OK(dmp_set_address(writer.client.stream, 3 * GIB + MIB));
	CHECK_OK(dmp_import(writer.client.stream, dmabuf, 0, NULL, &writer.pool));
	take_grant(&writer, grant_frame(&writer));
	next_point(writer.client.stream);
	dmp_close(writer.client.pool);
	CHECK(!has_room());
	MUST(owner.fd, RELEASE);
	CHECK(has_room());
}

TEST(grants_end_with_their_attachment_but_for_those_in_use)
{
	struct consumer consumer;
	struct dmp_block seen;

	start();
	consumer = attach(node, 0);
	grant_frame(&consumer);
	drop(consumer.pool);
	CHECK(has_room());

	consumer = attach(system_region(MIB), 0);
	seen = take_grant(&consumer, grant_frame(&consumer));
	drop(consumer.pool);
	close(dmabuf);
	CHECK(!has_room());
	CHECK_OK(dmp_sync(&seen, 0, FRAME, DMP_TO_DEVICE));
	CHECK_ERR(dmp_stream_destroy(owner.stream), EBUSY);
	drop(seen);
	CHECK_OK(dmp_stream_destroy(owner.stream));
}

TEST(a_frame_outlives_its_owner)
{
	struct consumer consumer;
	struct dmp_block frame;
	uint64_t number;

	start();
	consumer = attach(node, DMP_READ_ONLY);
	frame = TAKE(owner.stream, FRAME);
	memset(frame.cpu, 7, FRAME);
	number = grant(&frame, &consumer);
	close(dmabuf);
	dmp_close(owner.pool);
	CHECK_FILLED(take_grant(&consumer, number).cpu, FRAME, 7);
	dmp_close(consumer.client.pool);
	check_region_whole(node);
}

TEST(a_stopped_reader_is_named_and_its_grants_can_be_taken_back)
{
	struct devmempool_attachment_entry entries[4];
	struct dmp_block frame, seen;
	struct consumer reader;
	uint64_t unseen;

	start();
	reader = attach(node, DMP_READ_ONLY);
	frame = TAKE(owner.stream, FRAME);
	seen = take_grant(&reader, grant(&frame, &reader));
	unseen = grant(&frame, &reader);
	drop(frame);
	CHECK_EQ(LIST(owner.fd, ATTACHMENTS, entries), 1);
	CHECK_EQ(entries[0].holder.client, client_id(&reader.client));
	CHECK_EQ(entries[0].holder.pid, getpid());
	CHECK_EQ(entries[0].attachment, reader.pool.handle);
	CHECK_EQ(entries[0].grants, 2);
	CHECK_EQ(entries[0].bytes, 2 * FRAME);

	CHECK_OK(dmp_revoke(owner.pool, reader.pool.handle));
	CHECK(has_room());
	CHECK_ERR(try_accept(&reader, unseen), ENOENT);
	CHECK_ERR(dmp_sync(&seen, 0, 1, DMP_FROM_DEVICE), ESTALE);
	/* Its pointer is the attachment's too, and must not stand for that. */
	CHECK_ERR(dmp_sync_pointer(reader.client.pool, seen.cpu, 1, DMP_FROM_DEVICE), EINVAL);
	CHECK_ERR(dmp_free_pointer(reader.client.stream, seen.cpu), EINVAL);

	/* Its late free ends no later grant of the same memory. */
	unseen = grant_frame(&reader);
	drop(seen);
	CHECK(!has_room());
	drop(take_grant(&reader, unseen));
	CHECK(has_room());

	become_user(ALICE);
	CHECK_EQ(LIST(owner.fd, ATTACHMENTS, entries), 1);
	CHECK_EQ(entries[0].holder.pid, 0);
}
