#!/bin/bash
# SPDX-License-Identifier: MIT
# shellcheck disable=SC2317 # check calls the functions
#
# Usage: apply.sh drivers|board
# devmempoolctl apply where the hardware matters: with drivers that come late, and on a board whose
# devices are not coherent.

TAP_SH=tools/lib/tests/tap.sh
libraries=${LD_LIBRARY_PATH-}
# shellcheck source=../../packaging/tests/common.sh
. tools/packaging/tests/common.sh
export LD_LIBRARY_PATH=$libraries
config=/tmp/devmempool.conf
driver=$DEVMEMPOOL_MODULES/slow_probe.ko

# section LINE...: of the region npu, which is removed when the check ends.
section() {
	printf '%s\n' '[region npu]' "$@" >"$config"
	trap 'wait; devmempoolctl destroy npu || :; [[ ! -d /sys/module/slow_probe ]] ||
		rmmod slow_probe' EXIT
}

bound_section() { section 'size = 4M' "bind = pci/$DEVMEMPOOL_EDU"; }

# applies RESULT [OPTION...]
applies() { devmempoolctl apply --json "${@:2}" "$config" | grep "\"result\": \"$1\""; }

has_the_drivers_mask() { devmempoolctl info --json npu | grep '"dma_bits": 40'; }

probe_begins() {
	until [[ -e /sys/bus/pci/devices/$DEVMEMPOOL_EDU/driver ]]; do
		kill -0 $!
		sleep 0.1
	done
}

# The module waits five seconds for a probe to end.
waits_for_a_long_probe() {
	bound_section
	insmod "$driver" seconds=9 &
	probe_begins
	applies created --wait 300
	has_the_drivers_mask
}

waits_on_after_a_probe_that_fails() {
	bound_section
	{ insmod "$driver" seconds=3 fail=1 && sleep 2 && rmmod slow_probe && insmod "$driver"; } &
	probe_begins
	applies created --wait 300
	has_the_drivers_mask
}

waits_before_it_replaces_a_region() {
	bound_section
	devmempoolctl create npu --size 8M
	{ sleep 3 && insmod "$driver"; } &
	applies replaced --wait 300
	has_the_drivers_mask
}

gives_up_at_the_deadline() {
	section 'size = 4M' 'bind = pci/absent'
	refuses 'no device' devmempoolctl apply --wait 1 "$config"
}

a_second_run_changes_nothing() {
	section "$@"
	applies created
	applies unchanged
}

write_combining_follows_the_file() {
	section 'size = 4M'
	applies created
	section 'size = 4M' 'write-combined = yes'
	applies replaced
	section 'size = 4M'
	applies replaced
}

if [[ $1 = drivers ]]; then
	check waits_for_a_long_probe
	check waits_on_after_a_probe_that_fails
	check waits_before_it_replaces_a_region
	check gives_up_at_the_deadline
else
	check a_second_run_changes_nothing backing=reserved base=0x63000000 size=4M
	check a_second_run_changes_nothing backing=reserved base=0x63000000 size=4M write-combined=yes
	check a_second_run_changes_nothing size=1000001
	check a_second_run_changes_nothing size=1000001 max-size=33000001
	check write_combining_follows_the_file
fi
finish
