#!/bin/sh
# SPDX-License-Identifier: MIT
#
# Usage: mounts.sh [OPTION]...
# Runs mounts_test in a guest that has a 9p server to itself. The options go to tools/vm/run.
set -eu

folder=$(mktemp -d)
trap 'rm -r "$folder"' EXIT
share="-virtfs local,path=$folder,security_model=none,mount_tag"
tools/vm/run --qemu "$share=server $share=other" "$@" -- tools/selftests/run mounts
