// SPDX-License-Identifier: MIT
/* Loading a file that a server keeps. server.sh provides the server. */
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

/* Another machine may still have dirty pages of it, long after a local file would be trusted. */
TEST(a_file_that_changed_seconds_ago_is_read_again)
{
	struct client client = client_start(system_region(MIB));
	int reads = CHECK_SYS(inotify_init1(IN_NONBLOCK));
	char events[KIB];

	/* With no cache, each open would make an inode that the watch is not on. */
	mount_server("server", "trans=virtio,version=9p2000.L,cache=loose");
	unpack(1);
	sleep_ms(6000);
	check_load(client.stream, 1);
	CHECK_SYS(inotify_add_watch(reads, MODEL, IN_ACCESS));
	check_load(client.stream, 1);
	CHECK_SYS(read(reads, events, sizeof(events)));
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
