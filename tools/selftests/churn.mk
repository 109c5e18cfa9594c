# SPDX-License-Identifier: MIT
#
# The programs that use churn/, which counts system calls as devmempoolctl does.

CHURNERS := $(O)/tests/neighbours_churn_test $(O)/tests/clients_cost

$(O)/obj/tools/selftests/churn/%.o: DMP_CFLAGS += -Itools/ctl
$(CHURNERS): private DMP_LDFLAGS += $(CTL_COUNTED:%=-Wl,--wrap=%)
$(CHURNERS): $(call objects,tools/selftests/churn/churn.c tools/ctl/replay/system_calls.c)
