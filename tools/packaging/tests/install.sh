#!/bin/bash
# SPDX-License-Identifier: MIT
# shellcheck disable=SC2317 # check calls the functions
#
# Usage: install.sh packages|source
# Installs into a guest's clean Debian system, uses the result, reboots, and removes it.
# guest/stages.sh has the checks. Without KVM, DKMS takes most of an hour over the packages.

. tools/packaging/tests/common.sh
make_scratch
route=$1
top=$PWD
kdir=$(tools/vm/kbuild --print kdir) || exit
image=$(tools/packaging/tests/prepare system) || exit

builds_the_packages() {
	make -s deb O="$scratch/build"
	cd "$scratch/build/deb"
	ls devmempool-dkms_* devmempool-tools_* libdevmempool0_* libdevmempool-dev_* python3-devmempool_*
}

# Natively, to save time; the guest then runs `make install` in the same tree.
builds_the_source() {
	git clone -q "file://$top" "$scratch/clone"
	make -s -C "$scratch/clone" KDIR="$kdir"
}

# boot STAGE: its results are a TAP stream of their own.
boot() {
	(cd "$scratch" && "$top/tools/vm/run" --make '' --ko /dev/null --no-insmod --mem 2G \
		--timeout 7200 --qemu "-drive 'file=$image,format=raw,if=virtio,readonly=on'" \
		--qemu '-drive file=changes.ext4,format=raw,if=virtio,cache=unsafe' -- \
		guest/enter "${kdir%/usr/src/*}" guest/stages.sh "$route" "$1" "$kdir")
}

require "builds_the_$route"
cp -r tools/packaging/tests/{guest,common.sh} tools/lib/tests/tap.sh "$scratch"
cp tools/python/tests/edu.py "$scratch/guest"
mkfs.ext4 -q "$scratch/changes.ext4" 2G >/dev/null
tap_finish
boot first && boot second
