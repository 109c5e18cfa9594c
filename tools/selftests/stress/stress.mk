# SPDX-License-Identifier: MIT

STRESS := tools/selftests/stress

$(patsubst $(STRESS)/%.c,$(O)/tests/%,$(wildcard $(STRESS)/*_test.c)): \
	$(call objects,$(wildcard $(STRESS)/common/*.c))
$(O)/tests/fuzz_test: $(call objects,$(wildcard $(STRESS)/fuzz/*.c))

.PHONY: soak
soak: ## the fuzzer and the KUnit model at length; DURATION=, SEED=, PROCESSES=, KILLS=
	@$(STRESS)/soak
