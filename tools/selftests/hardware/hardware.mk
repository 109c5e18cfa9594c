# SPDX-License-Identifier: MIT
#
# One program has all these tests. ../hardware-tests.toml picks those that fit each machine.

TEST_TOOLS += $(O)/tests/hardware_test
$(O)/tests/hardware_test: $(call objects,$(sort $(wildcard tools/selftests/hardware/*.c)) \
		tools/examples/edu.c) $(HARNESS) $(LIBRARY)
	$(LINK)
