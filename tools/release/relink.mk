# SPDX-License-Identifier: MIT
#
# Read after the release's Makefile. Its examples link the static library, so they are linked
# again, with its shared one, in whose place the loader can then put today's.

.PHONY: shared-examples
shared-examples: $(addprefix $(O)/shared/example-,first copy pipeline model hook export vfio)

$(O)/shared/example-%: $(O)/obj/tools/examples/%.o $(EDU) $(O)/lib/libdevmempool.so
	$(LINK)
