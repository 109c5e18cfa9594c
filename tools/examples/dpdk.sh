#!/bin/bash
# SPDX-License-Identifier: MIT
#
# Usage: tools/vm/test example-dpdk
# Gives the guest's two e1000s to vfio-pci, and runs the DPDK example with its mapping calls traced.
# shellcheck disable=SC2317 # run_checks calls the functions by name.
set -u

: "${DEVMEMPOOL_EDU:?run this in a guest: tools/vm/test example-dpdk}"
tracing=/sys/kernel/tracing

modprobe -a vfio-pci vfio_iommu_type1 || exit
for port in 0000:00:0{4,5}.0; do
	echo vfio-pci >"/sys/bus/pci/devices/$port/driver_override"
	echo "$port" >/sys/bus/pci/drivers_probe
done
[[ -d $tracing/events ]] || mount -t tracefs tracefs $tracing || exit
# The example's two lines of output mark where its packets start and end.
echo 'fd == 1' >$tracing/events/syscalls/sys_enter_write/filter
echo iommu:{map,unmap} syscalls:sys_enter_{write,mmap,munmap} >$tracing/set_event

said=$(example-dpdk --no-huge -m 32 --iova-mode=va --no-shconf --no-telemetry 2>/tmp/dpdk.log)
status=$?
echo 0 >$tracing/tracing_on
grep example-dpdk- $tracing/trace >/tmp/dpdk.trace

every_packet_matches() {
	cat /tmp/dpdk.log
	[[ $status = 0 && $said = *'10000 packets in pool memory: all match' ]]
}

the_pool_is_mapped_at_its_named_address() {
	grep ' map: .*iova=0x0*40000000 ' /tmp/dpdk.trace
}

nothing_is_mapped_or_unmapped_once_started() {
	awk '/sys_write/ { writes++; between = since; since = 0; next } { since++ }
		END { print between, "calls"; exit writes < 2 || between }' /tmp/dpdk.trace
}

# shellcheck source=../lib/tests/tap.sh
source tools/lib/tests/tap.sh
run_checks every_packet_matches the_pool_is_mapped_at_its_named_address \
	nothing_is_mapped_or_unmapped_once_started
