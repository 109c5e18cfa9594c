# SPDX-License-Identifier: MIT
# shellcheck shell=bash
#
# TAP for every test that is written in shell.

tap_count=0
tap_failures=0

# tap_result STATUS NAME [OUTPUT]: a pass if STATUS is 0. OUTPUT is shown only if not.
tap_result() {
	if [[ $1 != 0 ]]; then
		[[ ! ${3-} ]] || echo "# ${3//$'\n'/$'\n# '}"
		tap_failures=$((tap_failures + 1))
		printf 'not '
	fi
	echo "ok $((++tap_count)) $2"
}

# Prints the plan, and fails if any result did.
tap_finish() {
	echo "1..$tap_count"
	[[ $tap_failures = 0 ]]
}

# run_checks COMMAND...: each passes if it exits with 0.
run_checks() {
	local check output
	for check; do
		output=$($check 2>&1)
		tap_result $? "$check" "$output"
	done
	tap_finish
}
