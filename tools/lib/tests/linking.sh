#!/bin/bash
# SPDX-License-Identifier: MIT
#
# The built library, its header and its manual, as a user of each would find them. Needs no guest.
# shellcheck disable=SC2317 # run_checks calls the functions by name.
set -u

header=tools/lib/devmempool.h
shared=build/lib/libdevmempool.so
static=build/lib/libdevmempool.a
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

calls() {
	grep -oP '^[a-z].*?\b\Kdmp_\w+(?=\()' $header | sort
}

every_call_and_nothing_else_is_exported_with_a_version() {
	diff <(calls) <(nm -D --defined-only $shared | awk '$2 != "A" { print $3 }' |
		sed 's/@@DEVMEMPOOL_[0-9.]*$//; t; s/$/ has no version/' | sort)
}

the_shared_library_needs_libc_alone() {
	readelf -d $shared >"$scratch/dynamic" &&
		grep -q 'SONAME.*\[libdevmempool.so.0\]' "$scratch/dynamic" &&
		! grep NEEDED "$scratch/dynamic" | grep -v '\[libc\.so\|\[ld-linux'
}

the_static_library_keeps_to_its_prefixes() {
	nm -g --defined-only $static >"$scratch/symbols" &&
		! grep -E '^[0-9a-f]+ ' "$scratch/symbols" | grep -Ev ' dmpi?_'
}

the_header_is_strict_c99_and_cxx11() {
	local flags=(-fsyntax-only -pedantic -Wall -Wextra -Werror)
	gcc -std=c99 "${flags[@]}" -x c $header && g++ -std=c++11 "${flags[@]}" -x c++ $header
}

# link_and_run COMPILER LANGUAGE FLAG...
link_and_run() {
	"$1" -Itools/lib -o "$scratch/program" -x "$2" - -x none "${@:3}" <<-EOF || return
		#include <devmempool.h>
		#include <stdio.h>
		int main(void) { return dmp_open("$scratch/absent") || puts(dmp_last_error()) < 0; }
	EOF
	LD_LIBRARY_PATH=build/lib "$scratch/program" | grep 'no such file'
}

c_links_statically() {
	link_and_run gcc c -static -Wl,--fatal-warnings $static
}

cxx_links_dynamically() {
	link_and_run g++ c++ -Lbuild/lib -ldevmempool
}

every_call_has_a_man_page_and_a_row_in_the_reference() {
	local call
	for call in $(calls); do
		grep -q "[ *]$call(" "build/man/$call.3" &&
			grep -q "^.BR $call (3)" build/man/libdevmempool.3 &&
			grep -q "^|.*\`$call(" docs/library.md && continue
		echo "$call lacks one"
		return 1
	done
}

the_man_pages_format_with_no_warning() {
	local page warnings
	for page in build/man/{dmp_*,libdevmempool}.3; do
		warnings=$(groff -man -Tutf8 -ww -z "$page" 2>&1) && [[ ! $warnings ]] && continue
		echo "$warnings"
		return 1
	done
}

every_page_that_they_refer_to_exists() {
	local page
	while read -r page; do
		[[ -e build/man/$page || -e tools/ctl/man/$page ]] && continue
		echo "there is no $page"
		return 1
	done < <(sed -n 's/^\.BR \(.*\) (\([0-9]\)).*/\1.\2/p' build/man/*.3)
}

checks=(
	every_call_and_nothing_else_is_exported_with_a_version
	the_shared_library_needs_libc_alone
	the_static_library_keeps_to_its_prefixes
	the_header_is_strict_c99_and_cxx11
	c_links_statically
	cxx_links_dynamically
	every_call_has_a_man_page_and_a_row_in_the_reference
	the_man_pages_format_with_no_warning
	every_page_that_they_refer_to_exists
)
make -s $shared $static build/man/libdevmempool.3 >&2 || exit
# shellcheck source=tap.sh
source tools/lib/tests/tap.sh
run_checks "${checks[@]}"
