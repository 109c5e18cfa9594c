#!/bin/bash
# SPDX-License-Identifier: MIT
# shellcheck disable=SC2016 # the guest expands these
# shellcheck disable=SC2319 # tap_result is meant to get the status of a condition
#
# The runner passes a command's input, output and status through, and fails when it should.

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
vm=$PWD/tools/vm
# shellcheck source=../../lib/tests/tap.sh
source tools/lib/tests/tap.sh

# expect NAME STATUS STDOUT STDERR_PATTERN RUN_ARGUMENT...
expect() {
	local out err status
	out=$("$vm/run" --make '' "${@:5}" 2>"$scratch/err")
	status=$?
	err=$(<"$scratch/err")
	[[ $status = "$2" && $out = "$3" && $err =~ $4 ]]
	tap_result $? "$1" "status $status"$'\n'"$out"$'\n'"$err"
}

# expect_fault FAULT KERNEL STDERR_PATTERN
expect_fault() {
	expect "a module's fault fails the run: $1" 125 '' "$3" --kernel "$2" --no-insmod \
		--module "$vm/tests/faulty" -- sh -c 'insmod $DEVMEMPOOL_MODULES/faulty.ko fault=$0' "$1"
}

expect_fault warn 6.12 'WARNING: .*faulty'
expect_fault stay uml 'will not unload'
expect_fault leak uml 'unreferenced object'
expect_fault overflow uml 'KASAN: slab-out-of-bounds'
expect 'a hang fails the run' 124 '' 'did not finish' --timeout 5 -- sleep 1000
expect 'a module that does not load fails the run' 125 '' 'did not load' \
	--kernel uml --insmod size=nonsense -- echo ran
# A first use says what it fetches, so that must not be the one whose stderr is checked.
"$vm/kbuild" --kernel 6.1 --print kdir >/dev/null
expect 'the module gets its parameters' 0 1 '^$' --make tools --kernel 6.1 --insmod size=64M -- \
	sh -c 'devmempoolctl info --json | grep -cm 1 67108864'
expect 'a bad size is refused' 2 '' 'not a size' --mem lots -- true

mkdir "$scratch/cwd"
cd "$scratch/cwd" || exit
echo host >../seen
expect 'streams, arguments and status pass through' 7 $'in\nhost\na  "b' '^err$' -- sh -c '
	cat - ../seen; echo "$0"; echo err >/dev/stderr; sleep 1000 </dev/devmempool &
	touch kept ../lost; touch /etc/refused 2>/dev/null || exit 7' 'a  "b' < <(echo in)
[[ -e kept && ! -e ../lost ]]
tap_result $? 'only the current directory keeps what the guest writes'

tap_finish
