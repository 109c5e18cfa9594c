# SPDX-License-Identifier: MIT
# shellcheck shell=bash
#
# For the tests of installing. A test is a function, which fails with its first command to fail.

# shellcheck source=../../lib/tests/tap.sh
. "${TAP_SH:-tools/lib/tests/tap.sh}"

# check FUNCTION [ARGUMENT...]
check() {
	local output status name="${1//_/ }${2:+: ${*:2}}"
	output=$(exec 2>&1; set -exo pipefail; "$@")
	status=$?
	tap_result $status "$name" "$(tail -n 60 <<<"$output")"
}

finish() {
	tap_finish
	exit
}

# require FUNCTION [ARGUMENT...]: a check without which the rest would mean nothing.
require() {
	local before=$tap_failures
	check "$@"
	[[ $tap_failures = "$before" ]] || finish
}

# refuses PATTERN COMMAND...
refuses() {
	local output
	if output=$("${@:2}" 2>&1); then
		return 1
	fi
	grep -E -- "$1" <<<"$output"
}

# absent GREP_ARGUMENT...: nothing matches, and every file could be read.
absent() {
	grep "$@" || [[ $? != 1 ]] || return 0
	return 1
}

# Away from the checkout, and from /tmp, which systemd empties. Any user may read it.
# DMP_KEEP=1 leaves it behind.
make_scratch() {
	scratch=$(mktemp -d /var/tmp/devmempool-XXXXXX)
	chmod 755 "$scratch"
	[[ ${DMP_KEEP-} ]] || trap 'rm -rf "$scratch"' EXIT
}

# Fail whatever asks for the running kernel's release.
forbid_uname_r() {
	mkdir -p "$scratch/no-uname"
	cat >"$scratch/no-uname/uname" <<EOF
#!/bin/sh
case "\$*" in -*r* | -a | --kernel-release) touch "$scratch/asked-uname"; exit 1 ;; esac
exec /bin/uname "\$@"
EOF
	chmod +x "$scratch/no-uname/uname"
	PATH=$scratch/no-uname:$PATH
}

# kernel_release NAME: what `uname -r` says in that guest.
kernel_release() {
	local kdir
	kdir=$(tools/vm/kbuild --kernel "$1" --print kdir) && echo "${kdir##*/linux-headers-}"
}

PATH=$PATH:/usr/sbin:/sbin
unset LD_LIBRARY_PATH
