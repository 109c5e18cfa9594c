#!/bin/bash
# SPDX-License-Identifier: MIT
#
# No mistake in a page gets past extract.py and run. Needs no guest.
# shellcheck disable=SC2317 # run_checks calls the functions by name.
set -u

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# verdict LINE...: the TAP of a page of those lines, with ~~~ for its fences.
verdict() {
	printf '%s\n' "$@" >"$scratch/page.md"
	/usr/bin/python3 -B tools/examples/docs/extract.py --cc gcc --cxx g++ --link '' \
		--output "$scratch/made" "$scratch/page.md" &&
		DOC_EXAMPLES=$scratch/made tools/examples/docs/run
}

passes() {
	verdict "$@"
}

fails() {
	verdict "${@:2}" | tr '\n' ' ' | grep "$1.*not ok"
}

examples_are_run() {
	passes '~~~c' 'int main(void) { return 0; }' '~~~' &&
		fails '' '~~~c' 'int main(void) { return 1; }' '~~~' &&
		fails 'does not compile' '~~~c' 'int main(void) { return nothing; }' '~~~' &&
		fails ZeroDivisionError '~~~python' '1 / 0' '~~~'
}

no_block_goes_unseen() {
	fails 'fence this block' 'Text' '' '    make' &&
		fails "name the block's language" '~~~' 'make' '~~~' &&
		fails 'unclosed fence' '~~~python' 'pass' &&
		fails 'no line starts' '~~~console' 'make' '~~~' &&
		fails 'unknown marker' '<!-- example: skip -->' '~~~python' 'pass' '~~~' &&
		fails 'just above a fence' '<!-- example: fails -->' 'Text' &&
		fails 'just above a fence' 'Text' '<!-- example: fails -->'
}

claims_are_checked() {
	local from='<!-- example: from tools/examples/first.c -->'
	passes '<!-- example: covered by demo -->' '~~~sh' 'make demo' '~~~' &&
		passes '<!-- example: covered by stress-fuzz -->' '~~~sh' '~~~' &&
		fails 'no test is named' '<!-- example: covered by nothing -->' '~~~sh' '~~~' &&
		passes "$from" '~~~c' 'dmp_close(pool);' '~~~' &&
		fails 'not an excerpt' "$from" '~~~c' 'dmp_close(poll);' '~~~'
}

markers_shape_the_program() {
	passes '<!-- example: given' 'a = 1 -->' '~~~python' 'b = a' '~~~' \
		'<!-- example: continues -->' '~~~python' 'assert b == 1' '~~~' &&
		passes '<!-- example: fails -->' '~~~python' '1 / 0' '~~~' &&
		fails '' '<!-- example: fails -->' '~~~python' 'pass' '~~~'
}

# shellcheck source=../../lib/tests/tap.sh
source tools/lib/tests/tap.sh
run_checks examples_are_run no_block_goes_unseen claims_are_checked markers_shape_the_program
