// SPDX-License-Identifier: MIT
/* devmempoolctl whois */
#include <stdlib.h>
#include <string.h>

#include "cli/report.h"
#include "cli/size.h"
#include "command.h"
#include "region/address_map.h"
#include "region/figures.h"
#include "region/names.h"

/* A DMA overrun faults just past its block, so a block that ends this near is named too. */
#define OVERRUN_REACH	(64 << 10)

/* Fault reports print hexadecimal, and not always with 0x. */
static u64 parse_address(const char *text)
{
	bool bare_hex = strncasecmp(text, "0x", 2) &&
		(*text == '0' || strpbrk(text, "abcdefABCDEF"));
	char *number = must_format("%s%s", bare_hex ? "0x" : "", text);
	u64 address;

	if (parse_number(number, &address))
		die(EXIT_BAD_INPUT, "'%s' is not an address of 64 bits, such as 0xfff40000", text);
	free(number);
	return address;
}

static bool is_block(const struct piece *piece)
{
	return piece->range && piece->range->handle;
}

static void say_block(const struct piece *piece)
{
	const struct devmempool_range_entry *range = piece->range;

	report_say("  Block   %s, %s, at 0x%llx-0x%llx, on stream %llu", kind_name(range->kind),
		   human_size(range->length), range->address, range->address + range->length - 1,
		   range->stream);
	if (range->named_address)
		report_say("  Named   0x%llx-0x%llx, by the device", range->named_address,
			   range->named_address + range->length - 1);
	if (*range->label)
		report_say("  Label   %s", range->label);
	if (range->session)
		report_say("  Session 0x%llx", range->session);
}

/* The user gave @asked, which is @address or the device's name for it. */
static void say_piece(const char *region, u64 asked, u64 address, const struct piece *piece)
{
	u32 state = piece_state(piece);

	report_gap();
	if (address >= piece->end)
		report_say("0x%llx is %llu bytes past the end of a block in region %s", asked,
			   address - piece->end, region);
	else if (is_block(piece))
		report_say("0x%llx is %llu bytes into a block in region %s", asked,
			   address - piece->range->address, region);
	else
		report_say("0x%llx is in region %s%s", asked, region,
			   piece->range ? ", and in no block" : "");
	report_say("  State   %s: %s", state_name(state), state_meaning(state));
	if (is_block(piece))
		say_block(piece);
	if (piece->client) {
		char *who = describe_owner(&piece->client->owner);

		report_say("  Owner   %s%s", who,
			   piece->client->flags & DEVMEMPOOL_ENTRY_HEAP ? ", through the heap" :
			   piece->client->flags & DEVMEMPOOL_ENTRY_ENDED ? ", now ended" : "");
		free(who);
	}
}

static void report_piece(const char *region, u64 asked, u64 address, const struct piece *piece)
{
	if (!report_as_json) {
		say_piece(region, asked, address, piece);
		return;
	}
	report_object(NULL);
	report_text("region", NULL, region);
	report_flag("inside", NULL, address < piece->end);
	report_owner(piece_owner(piece));
	if (piece->range) {
		report_range(piece->range);
		report_count("offset", NULL, address - piece->range->address);
	} else {
		report_text("state", NULL, state_name(STATE_HIDDEN));
	}
	report_close();
}

struct search {
	const char *region;
	u64 asked;
	bool found;
	bool in_block;
	const struct piece *before;	/* the block that ends nearest below, within reach */
	u64 overrun;			/* by how much */
};

/* @address is what was asked for, in the region's own addresses. */
static void try_piece(struct search *search, const struct piece *piece, u64 address)
{
	if (piece->start <= address && address < piece->end) {
		report_piece(search->region, search->asked, address, piece);
		search->found = true;
		search->in_block |= is_block(piece);
	} else if (is_block(piece) && address - piece->end < search->overrun) {
		search->before = piece;
		search->overrun = address - piece->end;
	}
}

/* Returns whether the address is the region's, a name for one of those, or an imported block's. */
static bool search_region(const struct region_node *node, u64 address)
{
	struct address_map map = address_map_read(node);
	const struct pieces *lists[] = { &map.pieces, &map.imports };
	struct search search = {
		.region = node->info.out_name,
		.asked = address,
		.overrun = OVERRUN_REACH,
	};

	for (size_t list = 0; list < ARRAY_SIZE(lists); list++) {
		for (size_t i = 0; i < lists[list]->count; i++) {
			const struct piece *piece = &lists[list]->items[i];
			const struct devmempool_range_entry *range = piece->range;

			try_piece(&search, piece, address);
			if (range && range->named_address && range->named_address != range->address)
				try_piece(&search, piece,
					  address - range->named_address + range->address);
		}
	}
	if (!search.in_block && search.before)
		report_piece(search.region, address, search.before->end + search.overrun,
			     search.before);
	address_map_release(&map);
	return search.found;
}

static int run(int argc __always_unused, char **argv)
{
	u64 address = parse_address(argv[0]);
	struct region_node *nodes;
	size_t count = nodes_open(&nodes);
	bool found = false;

	report_begin(stdout);
	report_hex("address", NULL, address);
	report_list("matches");
	for (size_t i = 0; i < count; i++)
		found |= search_region(&nodes[i], address);
	report_close();
	report_flag("found", NULL, found);
	report_gap();
	if (!found)
		report_say("0x%llx is in no region.%s", address, strpbrk(argv[0], "xX") ? "" :
			   " Write 0x before a hexadecimal address.");
	report_end();
	nodes_close(nodes, count);
	return found ? EXIT_OK : EXIT_NEGATIVE;
}

const struct command whois_command = {
	.name = "whois",
	.arguments = "ADDRESS",
	.summary = "Name the block, label and owner of a device address",
	.details = "ADDRESS is hexadecimal if it starts with 0 or has a letter. For one that is\n"
		   "in no block, also names a block that ends just before it. An address that a\n"
		   "client has named, as for VFIO, is found too. Exits with 1 if no region has it.",
	.examples = "whois 0xfff40000\n"
		    "whois --region npu --json 0x100200400",
	.options = { region_options, json_options },
	.min_arguments = 1,
	.max_arguments = 1,
	.run = run,
};
