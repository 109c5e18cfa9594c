# SPDX-License-Identifier: MIT

CTL_SOURCES := $(filter-out tools/ctl/tests/%,$(wildcard tools/ctl/*.c tools/ctl/*/*.c)) \
	$(wildcard tools/bench/ctl/*.c)
CTL_CFLAGS := -Itools/ctl -DCTL_VERSION='"$(file <tools/packaging/VERSION)"'
# replay/system_calls.c counts these.
CTL_COUNTED := ioctl __ioctl_time64 mmap mmap64 munmap madvise

TOOLS += $(O)/bin/devmempoolctl

$(O)/obj/tools/ctl/%.o $(O)/obj/tools/bench/ctl/%.o: DMP_CFLAGS += $(CTL_CFLAGS)
$(O)/obj/tools/ctl/main.o: tools/packaging/VERSION

$(O)/bin/devmempoolctl: private DMP_LDFLAGS += $(CTL_COUNTED:%=-Wl,--wrap=%)
$(O)/bin/devmempoolctl: private DMP_LDLIBS += -lz -lm
$(O)/bin/devmempoolctl: $(call objects,$(CTL_SOURCES)) $(LIBRARY)
	$(LINK)

TEST_TOOLS += $(O)/tests/ctl_actor

$(O)/tests/ctl_actor: $(call objects,tools/ctl/tests/actor.c) $(LIBRARY)
	$(LINK)

CTL_UNITS := $(O)/tests/ctl_properties $(O)/tests/ctl_verifier

$(CTL_UNITS): private DMP_LDFLAGS += $(CTL_COUNTED:%=-Wl,--wrap=%)
$(CTL_UNITS): private DMP_LDLIBS += -lz
$(CTL_UNITS): $(O)/tests/ctl_%: $(call objects,tools/ctl/tests/%.c \
		$(wildcard $(addprefix tools/ctl/,cli/*.c trace/*.c region/*.c replay/*.c))) $(LIBRARY)
	$(LINK)

.PHONY: ctl-sanitized ctl-manual

# For the tests that run on the host.
ctl-sanitized:
	$(Q)$(MAKE) O=$(O)/sanitized \
		CFLAGS='-O0 -g -fsanitize=address,undefined -fno-sanitize-recover=all' \
		$(patsubst $(O)/%,$(O)/sanitized/%,$(O)/bin/devmempoolctl $(CTL_UNITS))

ctl-manual: $(O)/bin/devmempoolctl ## write devmempoolctl's man page again from its --help
	$(Q)tools/ctl/man/generate $< >$(O)/devmempoolctl.8
	$(Q)mv $(O)/devmempoolctl.8 tools/ctl/man/
