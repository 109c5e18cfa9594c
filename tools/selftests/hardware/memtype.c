// SPDX-License-Identifier: MIT
/* Cached and write-combined mappings, by their page table entries; see memtype/. */
#include "rig.h"

#define QUESTION	"/sys/module/memtype/parameters/address"

static void check_type(const void *memory, const char *expected)
{
	char text[32];

	if (access(QUESTION, F_OK))
		CHECK_EQ(shell("insmod $DEVMEMPOOL_MODULES/memtype.ko"), 0);
	CHECK_OK(try_read(memory));
	snprintf(text, sizeof(text), "%lu", (unsigned long)memory);
	CHECK_OK(write_text(QUESTION, text));
	CHECK_CONTAINS(read_text(QUESTION), expected);
}

static void check_every_mapping(const char *node, const char *expected)
{
	int fd = client_open(node);
	struct devmempool_block plain = ALLOC(fd, .length = PAGE, .flags = EXPORTABLE);
	struct devmempool_block grown = ALLOC(fd, .kind = DEVMEMPOOL_KIND_EXPANDABLE,
					      .length = PAGE, .reserve = MIB);
	uint8_t *memory = map_range(fd, plain.offset, PAGE);

	check_type(memory, expected);
	check_type(map_range(fd, grown.offset, PAGE), expected);
	check_type(map_range(export_block(fd, plain.handle, 0), 0, PAGE), expected);
	/* mprotect() works the page's attributes out afresh. */
	CHECK_SYS(mprotect(memory, PAGE, PROT_READ));
	check_type(memory, expected);
}

TEST(memtype_slow_reads_are_cached_like_malloc)
{
	check_type(strdup("ordinary"), "cached");
	check_every_mapping(setup_region(), "cached");
}

TEST(memtype_is_what_the_region_says)
{
	const char *node = setup_region();

	check_every_mapping(node, region_can(node, CAP(WRITE_COMBINED)) ? "combined" : "cached");
}

TEST(combined_on_request)
{
	struct devmempool_region_create arg = setup_request();
	const char *node;

	arg.flags |= DEVMEMPOOL_REGION_WRITE_COMBINED;
	node = region_create(arg);
	CHECK(region_can(node, CAP(WRITE_COMBINED)));
	check_every_mapping(node, "combined");
	check_round_trip(node);
}
