# SPDX-License-Identifier: MIT

$(O)/tests/late_transfer_test $(O)/tests/kinds_dma_test: $(call objects,tools/examples/edu.c)

# TAKE() leaves out the arguments that are not needed.
$(O)/obj/tools/selftests/%.o: DMP_CFLAGS += -Wno-missing-field-initializers
