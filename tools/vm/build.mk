# SPDX-License-Identifier: MIT

.PHONY: demo test test-all coverage lint

demo: ## boot a stock kernel, move data by DMA and replay a trace
	@tools/vm/need python tools guest
	@tools/vm/run --make tools -- tools/examples/demo.sh

test: ## KUnit under UML, then the selftests on a stock kernel; TESTS= picks some by name
	@tools/vm/test $(TEST_FLAGS) $(TESTS)

test-all: ## every test on every kernel, and as 32-bit programs too
	@tools/vm/test --tier all $(TEST_FLAGS) $(TESTS)

coverage: ## the module's lines that the tests run, and those that they do not
	@tools/vm/coverage $(TESTS)

lint: ## every linter; FILES= checks only those files or folders
	@tools/vm/lint $(FILES)
