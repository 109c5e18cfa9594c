# SPDX-License-Identifier: MIT

.PHONY: released
released: ## the released library and tools, in build/release, for the tests of compatibility
	$(Q)tools/release/unpack $(O)/release tools shared-examples \
		$(addprefix build/,bin/example-allocator tests/libdevmempool_test tests/ctl_actor)
