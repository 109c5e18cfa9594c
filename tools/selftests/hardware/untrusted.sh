#!/bin/sh
# SPDX-License-Identifier: MIT
#
# Usage: untrusted.sh [OPTION]...
# Runs the tests of untrusted.c with edu behind a port that ACPI calls external.
# The options go to tools/vm/run.
set -eu

mkdir -p build
iasl -vs -p build/untrusted tools/selftests/hardware/untrusted.asl >&2

# Holes cut the memory into runs. The tests take the first edu that they find, so the usual one goes.
# shellcheck disable=SC2016 # for the guest's shell
exec tools/vm/run --iommu --qemu '-acpitable file=build/untrusted.aml' \
	--mem 512M --insmod size=4M --append 'memmap=1M$128M,1M$256M,1M$384M' \
	--qemu '-device pcie-root-port,id=outside,addr=7.0,chassis=1' \
	--qemu '-device edu,bus=outside,dma_mask=0xffffffffffffffff' "$@" -- sh -ec '
	echo 1 > /sys/bus/pci/devices/$DEVMEMPOOL_EDU/remove
	hardware_test "untrusted_*"'
