# SPDX-License-Identifier: MIT
# shellcheck shell=bash

# run_checks COMMAND...: each passes if it exits with 0, and is heard only if it does not.
run_checks() {
	local check output number=0 status=0
	echo "1..$#"
	for check; do
		if output=$($check 2>&1); then
			echo "ok $((++number)) $check"
		else
			echo "# ${output//$'\n'/$'\n# '}"
			echo "not ok $((++number)) $check"
			status=1
		fi
	done
	return $status
}
