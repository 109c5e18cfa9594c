#!/bin/sh
# SPDX-License-Identifier: MIT
#
# Usage: tools/vm/run --iommu -- tools/examples/vfio.sh
# Lends edu to vfio-pci for as long as the VFIO example runs.
set -eu

: "${DEVMEMPOOL_EDU:?run this in a guest: tools/vm/run --iommu -- $0}"
device=/sys/bus/pci/devices/$DEVMEMPOOL_EDU

give_back() {
	echo >"$device/driver_override"
	[ ! -e "$device/driver" ] || echo "$DEVMEMPOOL_EDU" >"$device/driver/unbind"
}

modprobe -a vfio-pci vfio_iommu_type1
trap give_back EXIT
echo vfio-pci >"$device/driver_override"
echo "$DEVMEMPOOL_EDU" >/sys/bus/pci/drivers_probe
example-vfio
