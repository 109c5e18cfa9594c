#!/bin/sh
# SPDX-License-Identifier: MIT
#
# Usage, in a uml-bench guest: pool.sh time|fit WORKLOAD...
# Prints a line of JSON for each.
set -eu

for module in peer_drm_mm peer_drm_buddy pool_bench; do
	insmod "$DEVMEMPOOL_MODULES/$module.ko"
done
run=/sys/module/pool_bench/parameters/$1
shift
for workload; do
	printf %s "$workload" >"$run"
	cat "$run"
done
rmmod pool_bench peer_drm_buddy peer_drm_mm
