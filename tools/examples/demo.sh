#!/bin/sh
# SPDX-License-Identifier: MIT
#
# What `make demo` runs in its guest.
set -eu

: "${DEVMEMPOOL_EDU:?this needs a guest: run make demo}"
trace=tools/bench/traces/cpu-minilm-infer-varbatch.trace.gz

show() {
	printf '\n$ %s\n' "$*"
	"$@"
}

echo "devmempool on Linux $(uname -r), in QEMU with the edu DMA engine"
# The trace needs 223 MiB at its peak, too near the size of the default region.
rmmod devmempool
show insmod "$DEVMEMPOOL_KO" size=512M
show example-copy
show devmempoolctl replay --verify "$trace"
