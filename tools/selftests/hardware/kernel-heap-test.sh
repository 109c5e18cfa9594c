#!/bin/sh
# SPDX-License-Identifier: MIT
#
# Usage: kernel-heap-test.sh [OPTION]...
# Builds the kernel's own dmabuf-heaps selftest from Debian's source, unchanged, and runs it on
# our heap node. The options go to tools/vm/run.
set -eu

source=$(tools/vm/kbuild --print source)
out=build/kernel-heap-test
mkdir -p $out
# Debian's libc headers lack drm/, and those of the source still have the kernel's annotation.
ln -sfn "$source/include/uapi/drm" $out/drm
gcc -O2 -D__user= -I$out -o $out/dmabuf-heap \
	"$source/tools/testing/selftests/dmabuf-heaps/dmabuf-heap.c"

# It tests every heap, so leave it only ours. It imports into vgem.
exec tools/vm/run --make '' --insmod 'size=64M heap=devmempool' "$@" -- sh -ec "
	rm -f /dev/dma_heap/system
	modprobe vgem
	$out/dmabuf-heap"
