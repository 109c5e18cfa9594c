# SPDX-License-Identifier: MIT
#
# $(ADAPTERS) is the folder for PYTHONPATH. C and C++ programs compile the adapters themselves.

ADAPTERS := $(O)/adapters
ADAPTER_CORE := $(call objects,tools/adapters/adapter.c)
ADAPTER_LIBRARY := $(ADAPTERS)/libdevmempool-adapter.so
ADAPTER_FILES := $(ADAPTER_LIBRARY) $(ADAPTERS)/devmempool_adapters.py
ADAPTER_CXX = $(CXX) $(TARGET_FLAGS) -std=c++17 -O2 -fPIC $(CPPFLAGS) \
	$(filter-out -std=% -D_GNU_SOURCE%,$(DMP_CFLAGS))

TOOLS += $(ADAPTER_FILES)

.PHONY: adapters adapter-torch
adapters: $(ADAPTER_FILES) ## the NumPy adapter, in build/adapters
	@:

$(O)/obj/tools/adapters/%.o: DMP_CFLAGS += -fPIC

$(ADAPTER_LIBRARY): private DMP_LDFLAGS += -shared -Wl,-soname,libdevmempool-adapter.so \
	-Wl,-rpath,'$$ORIGIN/../lib'
$(ADAPTER_LIBRARY): $(ADAPTER_CORE) $(call objects,tools/adapters/numpy.c) \
		$(O)/lib/libdevmempool.so
	$(LINK)

$(ADAPTERS)/%.py: tools/adapters/%.py
	$(call say,CP)
	$(Q)cp $< $@

# Always built afresh, since PYTHON or its PyTorch may have changed.
adapter-torch: $(ADAPTER_FILES) ## the PyTorch adapter too, for the PyTorch of PYTHON=
	$(call say,CXX)
	$(Q)flags=$$($(PYTHON) -B tools/adapters/torch_flags.py) && eval "set -- $$flags" && \
		$(ADAPTER_CXX) "$$@" $(CXXFLAGS) $(LDFLAGS) -shared tools/adapters/torch.cpp \
		-Wl,-rpath,'$$ORIGIN:$$ORIGIN/../lib' -o $(ADAPTERS)/libdevmempool-torch.so \
		$(ADAPTER_LIBRARY) -L$(O)/lib -ldevmempool -lc10

include tools/adapters/tests/tests.mk
