// SPDX-License-Identifier: MIT
/* Loading files on a disk and on a server. mounts.sh provides the server. */
#include <sys/inotify.h>
#include <sys/mount.h>
#include <sys/stat.h>

#include "client.h"

#define FOLDER	"/tmp/server"
#define MODEL	FOLDER "/model"

/* The tags "server" and "other" lead to the same files, as from two machines. */
static void mount_server(const char *tag, const char *options)
{
	CHECK_SYS(unshare(CLONE_NEWNS));
	CHECK(!mkdir(FOLDER, 0700) || errno == EEXIST);
	CHECK_SYS(mount(tag, FOLDER, "9p", 0, options));
}

/* Writes the file as an archiver would, which sets its time to that of the original. */
static void unpack(uint8_t value)
{
	static const struct timespec times[2] = { { .tv_sec = 1000000 }, { .tv_sec = 1000000 } };
	int file = CHECK_SYS(open(MODEL, O_WRONLY | O_CREAT, 0600));

	CHECK_EQ(write(file, memset(malloc(PAGE), value, PAGE), PAGE), PAGE);
	CHECK_SYS(close(file));
	CHECK_SYS(utimensat(AT_FDCWD, MODEL, times, 0));
}

static void check_load(struct dmp_stream *stream, uint8_t value)
{
	int file = CHECK_SYS(open(MODEL, O_RDONLY));
	struct dmp_block block;

	CHECK_OK(dmp_load(stream, file, 0, 0, NULL, &block));
	CHECK_FILLED(block.cpu, PAGE, value);
	close(file);
}

TEST(a_rewrite_gives_the_new_bytes_where_the_protocol_has_no_change_time)
{
	struct client client = client_start(system_region(MIB));

	mount_server("server", "trans=virtio,version=9p2000.u");
	for (uint8_t value = 1; value < 3; value++) {
		unpack(value);
		check_load(client.stream, value);
	}
}

TEST(pages_that_were_cached_before_another_machines_change_are_not_loaded)
{
	struct client client = client_start(system_region(MIB));
	struct dmp_block block;
	uint8_t byte;
	int file;

	mount_server("server", "trans=virtio,version=9p2000.L,cache=mmap");
	unpack(1);
	file = CHECK_SYS(open(MODEL, O_RDONLY));
	CHECK_EQ(read(file, &byte, 1), 1);
	mount_server("other", "trans=virtio,version=9p2000.L");
	unpack(2);
	CHECK_OK(dmp_load(client.stream, file, 0, 0, NULL, &block));
	CHECK_FILLED(block.cpu, PAGE, 2);
}

/* Whether a load, which must give the page @bytes, reads any of a file that has the watch @reads. */
static bool load_reads(struct dmp_stream *stream, int file, int reads, const void *bytes)
{
	struct dmp_block block;
	char events[KIB];

	CHECK_OK(dmp_load(stream, file, 0, PAGE, NULL, &block));
	CHECK(!memcmp(block.cpu, bytes, PAGE));
	drop(block);
	return read(reads, events, sizeof(events)) > 0;
}

static int watch_reads(const char *path)
{
	int reads = CHECK_SYS(inotify_init1(IN_NONBLOCK));

	CHECK_SYS(inotify_add_watch(reads, path, IN_ACCESS));
	return reads;
}

/* The guest's root is on 9p, where two descriptors with the same times may read different files. */
TEST(an_old_file_on_9p_is_always_read_again)
{
	struct client client = client_start(system_region(MIB));
	int file = CHECK_SYS(open("/bin/sh", O_RDONLY)), reads;
	char bytes[PAGE];

	CHECK_EQ(read(file, bytes, PAGE), PAGE);
	reads = watch_reads("/bin/sh");
	for (int round = 0; round < 2; round++)
		CHECK(load_reads(client.stream, file, reads, bytes));
}

TEST(a_cached_copy_is_not_read_again_unless_it_has_lost_a_page_or_the_file_has_changed)
{
	const char *node = system_region(MIB);
	struct client worker = client_start(node), other = client_start(node);
	char bytes[PAGE];
	int file, reads;

	CHECK_SYS(unshare(CLONE_NEWNS));
	CHECK_EQ(system("modprobe -a loop ext4 && truncate -s 8M /run/disk && mkfs.ext4 -q /run/disk"), 0);
	CHECK_EQ(system("mount -m -o loop /run/disk " FOLDER), 0);
	unpack(1);
	file = CHECK_SYS(open(MODEL, O_RDONLY));
	memset(bytes, 1, PAGE);
	reads = watch_reads(MODEL);
	/* Until its times are trusted. */
	sleep_ms(4100);
	for (int round = 0; round < 4; round++) {
		context("round %d", round);
		CHECK_EQ(load_reads(worker.stream, file, reads, bytes), round % 2 == 0);
		if (round == 1)
			drop(TAKE(other.stream, MIB));
	}
	check_load(worker.stream, 1);
	unpack(2);
	check_load(worker.stream, 2);
}
