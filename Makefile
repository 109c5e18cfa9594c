# SPDX-License-Identifier: GPL-2.0
#
# Each folder of tools/ adds its programs and targets in a build.mk of its own.
# docs/contributing.md has the conventions.

MAKEFLAGS += --no-builtin-rules --no-print-directory
.DELETE_ON_ERROR:
.SECONDARY:

PREFIX ?= /usr/local

# Yocto names the kernel's source in KERNEL_SRC, and the kernel's output folder in O.
KDIR ?= $(or $(KERNEL_SRC),/lib/modules/$(shell uname -r)/build)
ifneq ($(and $(O),$(wildcard $(O)/.config)),)
KERNEL_O := O=$(abspath $(O))
override O := build
endif

# VARIANT=m32, arm64 and armhf build the tools for those guests, beside the native ones.
O ?= build$(if $(VARIANT),/$(VARIANT))
ifeq ($(VARIANT),arm64)
CROSS_COMPILE ?= aarch64-linux-gnu-
endif
ifeq ($(VARIANT),armhf)
CROSS_COMPILE ?= arm-linux-gnueabihf-
endif
TARGET_FLAGS := $(if $(SYSROOT),--sysroot=$(SYSROOT))
ifeq ($(VARIANT),m32)
# gcc-multilib would supply <asm/*.h>, but cannot be installed beside a cross compiler.
TARGET_FLAGS += -m32 -idirafter /usr/include/x86_64-linux-gnu
endif

ifeq ($(origin CC),default)
CC := $(CROSS_COMPILE)gcc
endif
ifeq ($(origin CXX),default)
CXX := $(CROSS_COMPILE)g++
endif
ifeq ($(origin AR),default)
AR := $(CROSS_COMPILE)ar
endif

# CFLAGS, CPPFLAGS and LDFLAGS are the user's. A build.mk adds to DMP_CFLAGS,
# DMP_LDFLAGS and DMP_LDLIBS, for its own targets only.
CFLAGS ?= -O2 -g
DMP_CFLAGS := -std=gnu11 -Wall -Wextra $(if $(WERROR),-Werror) -pthread \
	-D_GNU_SOURCE= -D_FILE_OFFSET_BITS=64 -Iuapi -Itools/lib
DMP_LDFLAGS := -pthread
DMP_LDLIBS :=

Q := $(if $(V),,@)
say = @$(if $(V)$(findstring s,$(firstword -$(MAKEFLAGS))),:,printf '  %-7s %s\n' $(1) $@); \
	mkdir -p $(@D)

# $(call objects,SOURCES) names the objects; $(COMPILE) and $(LINK) are whole recipes.
objects = $(patsubst %.c,$(O)/obj/%.o,$(1))

define COMPILE
$(call say,CC)
$(Q)$(CC) $(TARGET_FLAGS) $(DMP_CFLAGS) $(CPPFLAGS) $(CFLAGS) -MMD -MP -c -o $@ $<
endef

define LINK
$(call say,LD)
$(Q)$(CC) $(TARGET_FLAGS) $(CFLAGS) $(DMP_LDFLAGS) $(LDFLAGS) -o $@ \
	$(filter %.o,$^) $(filter %.a %.so,$^) $(DMP_LDLIBS) $(LDLIBS)
endef

$(O)/obj/%.o: %.c
	$(COMPILE)

.PHONY: all module tools test-tools clean help
.DEFAULT_GOAL := all
all: module tools ## the module and the tools (the default)

TOOLS :=
TEST_TOOLS :=
# The library comes first, so that the others can use its variables.
include $(wildcard tools/lib/build.mk) $(filter-out tools/lib/%,$(wildcard tools/*/build.mk))
-include $(shell find $(O)/obj -name '*.d' 2>/dev/null)

# Kbuild writes beside its sources, so it is given a tree of links to them.
MODULE_O ?= $(O)/module
MODULE_DIR ?= .
MODULE_SOURCES = $(wildcard Kbuild drivers include uapi kunit) $(filter-out .,$(MODULE_DIR))

module: ## devmempool.ko, in build/module/drivers/devmempool, for the running kernel or KDIR=
	@test -f $(KDIR)/Makefile || { echo >&2 "No kernel build tree in $(KDIR):" \
		"install this kernel's headers, or set KDIR. 'make demo' needs neither."; exit 1; }
	$(Q)mkdir -p $(MODULE_O) && find $(MODULE_O) -xtype l -delete
	$(Q)for path in $(MODULE_SOURCES); do mkdir -p $(MODULE_O)/$$(dirname $$path) && \
		cp -rsfT "$(CURDIR)/$$path" $(MODULE_O)/$$path || exit; done
	$(Q)$(MAKE) -C $(KDIR) $(KERNEL_O) M=$(abspath $(MODULE_O)/$(MODULE_DIR)) \
		$(MODULE_FLAGS) modules

# O=, CFLAGS= and the like mean something else to Kbuild.
module: MAKEOVERRIDES := $(filter-out O=% CFLAGS=% LDFLAGS=% WERROR=%,$(MAKEOVERRIDES))

tools: $(TOOLS) ## the library, devmempoolctl and the examples, in build/lib and build/bin
	@:

test-tools: $(TOOLS) $(TEST_TOOLS) ## the test programs too, in build/tests
	@:

clean: ## remove build/ (the cache of kernels stays)
	rm -rf $(O)

help: ## this list
	@sed -n 's/^\([a-z][a-z0-9-]*\):.*## /\1\t/p' $(filter-out %.d,$(MAKEFILE_LIST)) | \
		while IFS='	' read -r name text; do printf '  %-12s %s\n' "$$name" "$$text"; done
