#!/bin/sh
# SPDX-License-Identifier: MIT
#
# Usage: server.sh [OPTION]...
# Runs server_test in a guest that has a 9p server to itself. The options go to tools/vm/run.
set -eu

folder=$(mktemp -d)
trap 'rm -r "$folder"' EXIT
tools/vm/run --qemu "-virtfs local,path=$folder,mount_tag=server,security_model=none" "$@" -- \
	tools/selftests/run server
