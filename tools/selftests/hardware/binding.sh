#!/bin/bash
# SPDX-License-Identifier: MIT
#
# Checks the device-tree binding with dt-schema, and checks nodes against the binding.
set -u

folder=$PWD/docs/devicetree
binding=$folder/devmempool,region.yaml
out=$(mktemp -d)
trap 'rm -r "$out"' EXIT
# shellcheck source=../../lib/tests/tap.sh
source tools/lib/tests/tap.sh

# expect NAME PATTERN COMMAND...: the tools complain on their output, whatever their status.
expect() {
	name=$1
	pattern=$2
	shift 2
	said=$("$@" 2>&1) || said="$said (failed)"
	# shellcheck disable=SC2053 # it is a pattern
	[[ $said = $pattern ]]
	# shellcheck disable=SC2319 # the status of that condition
	tap_result $? "$name" "$said"
}

# Reads a tree's source.
validate() {
	dtc -q -o "$out/tree.dtb" - &&
		dt-validate --limit devmempool --schema "$out/schema.json" "$out/tree.dtb"
}

examples() {
	dt-extract-example "$binding" | validate
}

recipe() {
	# shellcheck disable=SC2016 # a fence, not a command
	{ echo '/dts-v1/;'; sed -n '/^```dts/,/^```/{/^```/!p}' docs/setups.md; } | validate
}

node() {
	echo "/dts-v1/; / { m: m { }; pool { compatible = \"devmempool,region\"; $1 }; };" | validate
}

expect "the binding is valid" '' dt-doc-validate --url-path "$folder" "$binding"
expect "it compiles" '' dt-mk-schema --json --outfile "$out/schema.json" "$folder"
expect "its examples follow it" '' examples
expect "the recipe follows it" '' recipe
expect "a node needs memory" "*'memory-region' is a required*" node ''
expect "a misspelt property shows" '*heapname*' node 'memory-region = <&m>; heapname = "a";'
expect "a bad name shows" '*a/b*' node 'memory-region = <&m>; label = "a/b";'
expect "a heap may be named as the kernel's are" '' \
	node 'memory-region = <&m>; devmempool,heap-name = "linux,cma";'
expect "a bad mask shows" '*65*' node 'memory-region = <&m>; devmempool,dma-bits = <65>;'
tap_finish
