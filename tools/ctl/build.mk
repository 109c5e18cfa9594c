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
