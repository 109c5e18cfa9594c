# SPDX-License-Identifier: MIT
#
# NAME.c becomes $(O)/bin/example-NAME.

EDU := $(call objects,tools/examples/edu.c)
EXAMPLES := $(patsubst tools/examples/%.c,$(O)/bin/example-%, \
	$(filter-out %/edu.c,$(wildcard tools/examples/*.c)))
EXAMPLE_CXX = $(CXX) $(TARGET_FLAGS) -std=c++17 $(CPPFLAGS) \
	$(filter-out -std=% -D_GNU_SOURCE%,$(DMP_CFLAGS))

TOOLS += $(EXAMPLES)

$(EXAMPLES): $(O)/bin/example-%: $(O)/obj/tools/examples/%.o $(EDU) $(LIBRARY)
	$(LINK)

# This one uses the shared library. Only the native build has a C++ compiler.
TEST_TOOLS += $(if $(VARIANT),,$(O)/bin/example-allocator)

$(O)/bin/example-allocator: tools/examples/allocator.cpp tools/examples/edu.h \
		tools/lib/devmempool.h $(EDU) $(O)/lib/libdevmempool.so
	$(call say,CXX)
	$(Q)$(EXAMPLE_CXX) $(CXXFLAGS) $(LDFLAGS) -o $@ $< $(EDU) -L$(O)/lib -ldevmempool

DOC_PAGES = $(wildcard README.md docs/*.md)
DOC_EXAMPLES = $(O)/doc-examples
DOC_FLAGS = -Werror -Itools/examples

.PHONY: doc-examples
doc-examples: $(EDU) $(LIBRARY) ## build the examples in README.md and docs/, and check their markers
	$(Q)/usr/bin/python3 -B tools/examples/docs/extract.py --output $(DOC_EXAMPLES) \
		--cc '$(CC) $(TARGET_FLAGS) $(DMP_CFLAGS) $(DOC_FLAGS)' \
		--cxx '$(EXAMPLE_CXX) $(DOC_FLAGS)' --link '$^' $(DOC_PAGES)
