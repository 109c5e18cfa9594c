#!/bin/bash
# SPDX-License-Identifier: MIT
# shellcheck disable=SC2317 # check calls the functions
#
# Runs the docs' recipes for systemd, udev and Podman, as they are written, in a guest's Debian
# system. guest/recipes.sh has the checks.

. tools/packaging/tests/common.sh
make_scratch
top=$PWD
image=$(tools/packaging/tests/prepare podman) || exit

# Each block that claims this test becomes recipes/HEADING-N.
takes_the_recipes_from_the_docs() {
	mkdir "$scratch/recipes"
	awk -v folder="$scratch/recipes" '
		file && /^```/ { file = ""; next }
		file { print >file; next }
		/^##+ / { heading = tolower($0); sub(/^#+ /, "", heading); gsub(/ /, "-", heading) }
		claimed && /^```/ { file = folder "/" heading "-" ++count[heading] }
		{ claimed = /^<!-- example: covered by recipes -->/ }' docs/*.md
}

stages_the_tools() {
	make -s install-tools DESTDIR="$scratch/stage" PREFIX=/usr PYTHON=
	gcc -static -Itools/lib -o "$scratch/camera" tools/packaging/tests/guest/camera.c \
		build/lib/libdevmempool.a
}

require takes_the_recipes_from_the_docs
require stages_the_tools
cp -r tools/packaging/tests/{guest,common.sh} tools/lib/tests/tap.sh "$scratch"
mkfs.ext4 -q "$scratch/changes.ext4" 1G >/dev/null
tap_finish
cd "$scratch" && "$top/tools/vm/run" --make '' --insmod size=128M --timeout 3000 \
	--qemu "-drive 'file=$image,format=raw,if=virtio,readonly=on'" \
	--qemu '-drive file=changes.ext4,format=raw,if=virtio,cache=unsafe' -- \
	guest/enter "$scratch" guest/recipes.sh
