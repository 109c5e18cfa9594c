#!/bin/bash
# SPDX-License-Identifier: MIT
# shellcheck disable=SC2317 # check calls the functions
#
# What udev is told of a heap's node.

libraries=${LD_LIBRARY_PATH-}
. tools/packaging/tests/common.sh
export LD_LIBRARY_PATH=$libraries

device_of() { realpath -e "/sys/dev/char/$(stat -c %Hr:%Lr "$1")"; }

a_heap_has_its_regions_kernel_name() {
	devmempoolctl create camera --size 1M --heap camera,0
	[[ $(device_of /dev/dma_heap/camera,0) = */devmempool_heap/devmempool-camera ]]
	[[ $(device_of /dev/devmempool-camera) = */misc/devmempool-camera ]]
	[[ $(stat -c '%a %u' /dev/dma_heap/camera,0) = '600 0' ]]
}

a_node_that_outlasts_its_region_opens_nothing() {
	cp -a /dev/dma_heap/camera,0 /dev/stale
	trap 'rm /dev/stale' EXIT
	devmempoolctl destroy camera
	[[ ! -e /dev/dma_heap/camera,0 ]]
	refuses 'No such device' cat /dev/stale
}

every_region_can_have_a_heap() {
	for n in {1..32}; do devmempoolctl create "r$n" --size 64K --heap "h$n"; done
	[[ $(device_of /dev/dma_heap/h32) = */devmempool-r32 ]]
	: </dev/dma_heap/h32
}

check a_heap_has_its_regions_kernel_name
check a_node_that_outlasts_its_region_opens_nothing
check every_region_can_have_a_heap
finish
