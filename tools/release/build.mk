# SPDX-License-Identifier: MIT

.PHONY: released first-released
released: ## the released library and tools, in build/release, for the tests of compatibility
	$(Q)tools/release/unpack $(O)/release tools shared-examples \
		$(addprefix build/,bin/example-allocator tests/libdevmempool_test tests/ctl_actor)

first-released: ## what the first release stored its files with, in build/first-release
	$(Q)RELEASE=81940296b8930ff9bbf8d5f681d20f38d8e63c2b tools/release/unpack \
		$(O)/first-release build/bin/devmempoolctl build/bin/example-model
