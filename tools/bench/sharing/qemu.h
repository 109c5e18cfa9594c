/* SPDX-License-Identifier: MIT */
/* What the plugins need of QEMU's interface, whose header Debian 12 does not ship. */
#ifndef BENCH_QEMU_H
#define BENCH_QEMU_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

/* These calls are the same in both versions, but each QEMU accepts only some. */
#define PLUGIN_VERSION		(QEMU_MAJOR < 9 ? 1 : 2)
#define NO_REGISTERS		0
#define READS_AND_WRITES	3

struct qemu_plugin_hwaddr;
struct qemu_plugin_insn;
struct qemu_plugin_tb;

int qemu_plugin_install(uint64_t id, const void *info, int argc, char **argv);

void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t id,
					   void (*call)(uint64_t id, struct qemu_plugin_tb *block));
void qemu_plugin_register_vcpu_tb_exec_cb(struct qemu_plugin_tb *block,
					  void (*call)(unsigned int cpu, void *data), int flags,
					  void *data);
uint64_t qemu_plugin_tb_vaddr(const struct qemu_plugin_tb *block);
size_t qemu_plugin_tb_n_insns(const struct qemu_plugin_tb *block);
struct qemu_plugin_insn *qemu_plugin_tb_get_insn(const struct qemu_plugin_tb *block, size_t index);
uint64_t qemu_plugin_insn_vaddr(const struct qemu_plugin_insn *instruction);
void qemu_plugin_register_vcpu_mem_cb(struct qemu_plugin_insn *instruction,
				      void (*call)(unsigned int cpu, uint32_t info,
						   uint64_t address, void *data),
				      int flags, int accesses, void *data);
bool qemu_plugin_mem_is_store(uint32_t info);
struct qemu_plugin_hwaddr *qemu_plugin_get_hwaddr(uint32_t info, uint64_t address);
uint64_t qemu_plugin_hwaddr_phys_addr(const struct qemu_plugin_hwaddr *address);

/* A plugin is one source file, which defines on_translation() and writes its reports to out. */
static void on_translation(uint64_t id, struct qemu_plugin_tb *block);
static FILE *out;

const int qemu_plugin_version = PLUGIN_VERSION;

int qemu_plugin_install(uint64_t id, const void *info, int argc, char **argv)
{
	(void)info;
	if (argc != 1 || strncmp(argv[0], "out=", strlen("out=")))
		return -1;
	out = fopen(argv[0] + strlen("out="), "we");
	if (!out)
		return -1;
	qemu_plugin_register_vcpu_tb_trans_cb(id, on_translation);
	return 0;
}

#endif
