#!/bin/bash
# SPDX-License-Identifier: MIT
#
# In a guest: ASan and valgrind report each mistake, and nothing in a program that makes none.
# shellcheck disable=SC2317 # run_checks calls the functions by name.
set -u

asan() {
	ASAN_OPTIONS=symbolize=0:detect_leaks=0:exitcode=9 checked_asan "$@"
}

memcheck() {
	valgrind -q --error-exitcode=9 --read-inline-info=no checked "$@"
}

# reports CHECKER TEXT MISTAKE
reports() {
	local output
	output=$("$1" "$3" 2>&1)
	[[ $? == 9 && $output == *"$2"* ]] && return
	echo "$output"
	return 1
}

asan_is_quiet_about_a_right_program() { asan none; }
asan_reports_a_write_past_whole_units() { reports asan "WRITE of size 1" past-whole-units; }
asan_reports_a_write_past_an_odd_size() { reports asan "WRITE of size 1" past-an-odd-size; }
asan_reports_a_use_after_free() { reports asan "WRITE of size 1" after-free; }
valgrind_is_quiet_about_a_right_program() { memcheck none; }
valgrind_reports_a_write_past_the_end() { reports memcheck "Invalid write" past-whole-units; }
valgrind_reports_a_use_after_free() { reports memcheck "Invalid write" after-free; }

# shellcheck source=tap.sh
source tools/lib/tests/tap.sh
run_checks asan_is_quiet_about_a_right_program asan_reports_a_write_past_{whole_units,an_odd_size} \
	asan_reports_a_use_after_free valgrind_is_quiet_about_a_right_program \
	valgrind_reports_a_{write_past_the_end,use_after_free}
