// SPDX-License-Identifier: MIT
/*
 * A QEMU plugin that finds the cache lines which one CPU keeps writing while the
 * other keeps using them. It watches userspace, and the kernel from the module's
 * first access in a system call to its last, so what the module calls is included
 * and the way in and out is not. Each report is a line of JSON in the file out=.
 */
#include <inttypes.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

#include "marks.h"
#include "qemu.h"

#define CPUS		2
#define LINE_SHIFT	6
#define TABLE_SIZE	(1 << 16)
#define MOST_UNSURE	4096
#define KERNEL_START	0xffff800000000000ULL
#define MODULES_START	0xffffffffc0000000ULL

struct access {
	uint64_t line;		/* physical, since the shared page has two virtual addresses */
	uint64_t code;
	bool writes;
};

struct use {
	uint64_t line;
	uint64_t writer;	/* the address of an instruction */
	uint64_t accesses;
	uint64_t writes;
};

static struct watch {
	bool on;
	bool in_module;
	/* Accesses since the module's last: its own if it runs again, else the way out. */
	struct access unsure[MOST_UNSURE];
	size_t unsure_count;
	uint64_t module_accesses;
	struct use table[TABLE_SIZE];
} watches[CPUS];

/* The line's entry, or an empty one for it; NULL if the table is full. */
static struct use *find(struct watch *watch, uint64_t line)
{
	for (size_t i = 0; i < TABLE_SIZE; i++) {
		struct use *use = &watch->table[(line * 40503 + i) % TABLE_SIZE];

		if (!use->accesses || use->line == line)
			return use;
	}
	return NULL;
}

static void count(struct watch *watch, struct access access)
{
	struct use *use = find(watch, access.line);

	if (!use)
		return;
	use->line = access.line;
	use->accesses++;
	use->writes += access.writes;
	if (access.writes)
		use->writer = access.code;
}

static void note(struct watch *watch, struct access access)
{
	if (access.code >= MODULES_START) {
		for (size_t i = 0; i < watch->unsure_count; i++)
			count(watch, watch->unsure[i]);
		watch->module_accesses++;
	} else if (access.code >= KERNEL_START) {
		if (watch->in_module && watch->unsure_count < MOST_UNSURE)
			watch->unsure[watch->unsure_count++] = access;
		return;
	}
	watch->in_module = access.code >= MODULES_START;
	watch->unsure_count = 0;
	count(watch, access);
}

/* An interrupt may come by any line; the warm path comes by its own at every step. */
static bool is_shared(const struct use *mine, const struct use *theirs)
{
	return mine->writes >= MARKED_STEPS && theirs && theirs->accesses >= MARKED_STEPS;
}

static void report(void)
{
	const char *separator = "";
	size_t written = 0;

	fputs("{\"shared_by\": [", out);
	for (struct use *use = watches[0].table; use < watches[0].table + TABLE_SIZE; use++) {
		struct use *other = use->accesses ? find(&watches[1], use->line) : NULL;

		written += use->writes >= MARKED_STEPS;
		if (!other || !(is_shared(use, other) || is_shared(other, use)))
			continue;
		fprintf(out, "%s\"%#" PRIx64 "\"", separator, use->writer ?: other->writer);
		separator = ", ";
	}
	fprintf(out, "], \"lines_written\": %zu, \"module_accesses\": %" PRIu64 "}\n", written,
		watches[0].module_accesses + watches[1].module_accesses);
	fflush(out);
	memset(watches, 0, sizeof(watches));
}

static void on_access(unsigned int cpu, uint32_t info, uint64_t address, void *code)
{
	struct watch *watch = &watches[cpu % CPUS];
	bool writes = qemu_plugin_mem_is_store(info);
	struct qemu_plugin_hwaddr *physical;

	if (address - MARKS_ADDRESS < MARKS && writes) {
		watch->on = address - MARKS_ADDRESS == MARK_START;
		if (address - MARKS_ADDRESS == MARK_REPORT)
			report();
		return;
	}
	physical = watch->on ? qemu_plugin_get_hwaddr(info, address) : NULL;
	if (physical)
		note(watch, (struct access){
			.line = qemu_plugin_hwaddr_phys_addr(physical) >> LINE_SHIFT,
			.code = (uintptr_t)code,
			.writes = writes,
		});
}

static void on_translation(uint64_t id, struct qemu_plugin_tb *block)
{
	(void)id;
	for (size_t i = 0; i < qemu_plugin_tb_n_insns(block); i++) {
		struct qemu_plugin_insn *instruction = qemu_plugin_tb_get_insn(block, i);
		uintptr_t code = qemu_plugin_insn_vaddr(instruction);

		qemu_plugin_register_vcpu_mem_cb(instruction, on_access, NO_REGISTERS,
						 READS_AND_WRITES, (void *)code);
	}
}
