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
show example-copy
show devmempoolctl replay --verify "$trace"
