# SPDX-License-Identifier: MIT
#
# tools/ctl/build.mk compiles ctl/ into devmempoolctl.

.PHONY: bench bench-docs bench-tools

bench: ## speed and packing beside the peers, against the targets; TRACES= adds traces, PARTS= picks
	@tools/bench/run $(PARTS:%=--part %) $(TRACES)

bench-docs: ## the same, and rewrite the figures of docs/performance.md and the README
	@tools/bench/run --docs $(TRACES)

bench-tools: $(O)/bin/devmempoolctl $(O)/tests/sharing_threads $(O)/bench/sharing.so \
		$(O)/tests/neighbours_cost_test $(O)/tests/capture_test
	@:

$(O)/tests/sharing_threads: $(call objects,tools/bench/sharing/threads.c) $(LIBRARY)
	$(LINK)

$(O)/obj/tools/bench/sharing/plugin.o: DMP_CFLAGS += -fPIC -DQEMU_MAJOR=$(firstword \
	$(subst ., ,$(word 4,$(shell qemu-system-x86_64 --version))))
$(O)/bench/sharing.so: private DMP_LDFLAGS += -shared
$(O)/bench/sharing.so: $(call objects,tools/bench/sharing/plugin.c)
	$(LINK)
