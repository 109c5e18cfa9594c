# SPDX-License-Identifier: MIT
# shellcheck shell=bash
#
# TAP for the tests of installing. A test is a function, which fails with its first command to fail.

count=0
failures=0

# check FUNCTION [ARGUMENT...]
check() {
	local output status name="${1//_/ }${2:+: ${*:2}}"
	output=$(exec 2>&1; set -exo pipefail; "$@")
	status=$?
	count=$((count + 1))
	if [[ $status = 0 ]]; then
		echo "ok $count $name"
	else
		tail -n 60 <<<"$output" | sed 's/^/# /'
		echo "not ok $count $name"
		failures=$((failures + 1))
	fi
}

finish() {
	echo "1..$count"
	exit $((failures > 0))
}

# require FUNCTION [ARGUMENT...]: a check without which the rest would mean nothing.
require() {
	local before=$failures
	check "$@"
	[[ $failures = "$before" ]] || finish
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
