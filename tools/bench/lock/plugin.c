// SPDX-License-Identifier: MIT
/*
 * A QEMU plugin that counts how often a guest with one CPU calls dmp_region_lock(), and the
 * instructions from there to dmp_region_unlock(), less those of interrupts. A function always
 * starts a translated block, so watching blocks is enough. Each report is a line of JSON in the
 * file out=.
 */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "../sharing/qemu.h"
#include "message.h"

/* A block's address and length share one word: the top bits of an address only repeat bit 47. */
#define LENGTH_BITS	16
#define ADDRESS_MASK	(UINT64_MAX >> LENGTH_BITS)

static struct watch {
	uint64_t functions[FUNCTIONS];
	size_t bytes_received;
	bool held;
	unsigned int interrupts;
	uint64_t instructions;
	uint64_t takes;
	/* Holds that were counted to their end. */
	uint64_t counted;
	uint64_t total;
	uint64_t most;
} watch;

static bool is_watching(void)
{
	return watch.bytes_received == sizeof(watch.functions);
}

static void receive(uint8_t byte)
{
	if (!is_watching()) {
		uint64_t *function = &watch.functions[watch.bytes_received++ / sizeof(*function)];

		*function = (*function << 8 | byte) & ADDRESS_MASK;
		return;
	}
	fprintf(out, "{\"takes\": %" PRIu64 ", \"counted\": %" PRIu64 ", \"total\": %" PRIu64
		", \"most\": %" PRIu64 "}\n", watch.takes, watch.counted, watch.total, watch.most);
	fflush(out);
	watch = (struct watch){};
}

static void follow_hold(uint64_t address, uint64_t length)
{
	if (address == watch.functions[SWITCH_TASK]) {
		/* What runs next is another task's, so this hold goes uncounted. */
		watch.held = false;
	} else if (address == watch.functions[ENTER_INTERRUPT]) {
		watch.interrupts++;
	} else if (address == watch.functions[LEAVE_INTERRUPT]) {
		watch.interrupts -= !!watch.interrupts;
	} else if (address == watch.functions[UNLOCK]) {
		watch.held = false;
		watch.counted++;
		watch.total += watch.instructions;
		if (watch.instructions > watch.most)
			watch.most = watch.instructions;
	} else if (!watch.interrupts) {
		watch.instructions += length;
	}
}

static void on_block(unsigned int cpu, void *data)
{
	uint64_t address = (uintptr_t)data >> LENGTH_BITS, length = (uint16_t)(uintptr_t)data;

	(void)cpu;
	if (address - MESSAGE_ADDRESS < MESSAGE_VALUES) {
		receive(address - MESSAGE_ADDRESS);
	} else if (is_watching() && address == watch.functions[LOCK]) {
		watch.takes++;
		watch.held = true;
		watch.interrupts = 0;
		watch.instructions = 0;
	} else if (watch.held) {
		follow_hold(address, length);
	}
}

static void on_translation(uint64_t id, struct qemu_plugin_tb *block)
{
	uintptr_t data = qemu_plugin_tb_vaddr(block) << LENGTH_BITS | qemu_plugin_tb_n_insns(block);

	(void)id;
	qemu_plugin_register_vcpu_tb_exec_cb(block, on_block, NO_REGISTERS, (void *)data);
}
