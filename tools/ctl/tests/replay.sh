#!/bin/bash
# SPDX-License-Identifier: MIT
#
# Usage: replay.sh TRACE_NAME...
# In a guest: the project's traces replay soundly, with the shared page and without.

# shellcheck source=../../lib/tests/tap.sh
source tools/lib/tests/tap.sh
status=0

# replays NAME REGION OPTION...
replays() {
	local trace=tools/bench/traces/$1.trace.gz region=$2 report
	local name="$1 on $2${3:+ with ${*:3}}, DEVMEMPOOL_NO_SHARED_PAGE=$DEVMEMPOOL_NO_SHARED_PAGE"
	shift 2
	report=$(devmempoolctl replay --json --verify --region "$region" "$@" "$trace") &&
		[[ $report = '{"events": '"$events, "*'"peak_requested": '"$peak, "*'"verified": true'* ]]
	tap_result $? "$name" "$report"
}

for name; do
	# Counted apart from the program's own reader.
	read -r events peak < <(gzip -dc "tools/bench/traces/$name.trace.gz" | awk '
		$1 == "a" { events++; live += size[$2] = $3; if (live > peak) peak = live }
		$1 == "f" { events++; live -= size[$2]; delete size[$2] }
		END { printf "%.0f %.0f\n", events, peak }')
	if ! devmempoolctl create card --backing device --size 1T --base 4T >/dev/null ||
		! devmempoolctl create ram --size $((peak + peak / 2)) >/dev/null; then
		echo "Bail out! cannot create the regions"
		exit 1
	fi
	for DEVMEMPOOL_NO_SHARED_PAGE in 0 1; do
		export DEVMEMPOOL_NO_SHARED_PAGE
		replays "$name" card --streams 8 --lag 64
		replays "$name" ram
		replays "$name" ram --scatter --batch --lag 64 --wait
	done
	devmempoolctl destroy card >/dev/null && devmempoolctl destroy ram >/dev/null || status=1
done
tap_finish && exit $status
