// SPDX-License-Identifier: MIT
/* A sound module never makes --verify fail, so here it is shown blocks that should. */
#include <string.h>

#include "replay/verify.h"
#include "../../selftests/harness/tap.h"

static const struct trace trace = { .name = "test", .place = "line" };
static struct verifier verifier;
static u64 completed, other_completed;

struct taken {
	struct dmp_block block;
	struct claim *claims;
	const char *fault;
};

static struct taken take(u64 address, u64 size, void *cpu, const u64 *device_only_on)
{
	struct taken taken = {
		.block = { .cpu = cpu, .dev = address, .length = size, .size = size, .extents = 1 },
	};

	taken.fault = verify_allocation(&verifier, &taken.block, (struct origin){ &trace, 7 },
					device_only_on, &taken.claims);
	return taken;
}

static const char *give(struct taken taken, u64 point)
{
	return verify_free(&verifier, &taken.block, &taken.claims, &completed, point);
}

static bool says(const char *fault, const char *words)
{
	return fault && strstr(fault, words);
}

static bool notices_change(size_t size, size_t offset)
{
	static char memory[4096];
	struct taken taken = take(1 << 20, size, memory, NULL);

	memory[offset] = 0;
	return says(give(taken, 0), "changed");
}

int main(void)
{
	struct taken first = take(4096, 4096, NULL, NULL), short_one = first;
	char memory[3];

	tap_result(!first.fault && !take(3584, 512, NULL, NULL).fault &&
		   !take(8192, 512, NULL, NULL).fault, "blocks may touch");
	tap_result(says(take(8191, 1, NULL, NULL).fault, "line 7 of test, which is live"),
		   "one byte of overlap is a fault");
	tap_result(says(take(0, 1 << 16, NULL, &completed).fault, "live"),
		   "device-only is no excuse for a live block");
	give(first, 1);
	tap_result(says(take(4096, 512, NULL, NULL).fault, "not complete"),
		   "early reuse is a fault");
	tap_result(says(take(4096, 512, NULL, &other_completed).fault, "not complete"),
		   "so is device-only reuse by another stream");
	tap_result(!take(5120, 512, NULL, &completed).fault, "but not by the same stream");
	tap_result(take(4096, 512, NULL, NULL).fault && take(7680, 512, NULL, NULL).fault,
		   "the rest of that block is still pending");
	completed = 1;
	tap_result(!take(4096, 1024, NULL, NULL).fault, "until its point is complete");
	short_one.block.dev = 1 << 30;
	short_one.block.size++;
	tap_result(says(verify_allocation(&verifier, &short_one.block, (struct origin){ &trace, 7 },
					  NULL, &short_one.claims), "back a block"),
		   "a block that is too short is a fault");
	tap_result(!give(take(1 << 20, sizeof(memory), memory, NULL), 0),
		   "a tiny block keeps its pattern");
	tap_result(notices_change(4096, 0) && notices_change(4096, 4095) && notices_change(1, 0),
		   "a change at either end is a fault");
	verifier_release(&verifier);
	return tap_finish();
}
