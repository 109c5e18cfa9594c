#!/bin/bash
# SPDX-License-Identifier: MIT
# shellcheck disable=SC2317 # check calls the functions
#
# An administrator follows the docs' recipes. The program is camera.c, and each region has 128 MiB.

# shellcheck source=../common.sh
TAP_SH=./tap.sh . ./common.sh
units=/etc/systemd/system

# recipe NAME: prints it.
recipe() { cat "recipes/$1" && touch "/run/followed-$1"; }

# put NAME: saves a recipe where its first line says.
put() {
	local path
	path=$(sed -n '1s/^# //p' "recipes/$1")
	recipe "$1" | install -D -m 644 /dev/stdin "$path"
	systemctl daemon-reload
}

# Leaves out the reports of devmempoolctl.
programs_lines() { grep -E '^(default|npu): '; }

# takes 'DEFAULT' 'NPU' COMMAND...: what the program gets of each region.
takes() { diff <(printf 'default: %s\nnpu: %s\n' "$1" "$2") <("${@:3}" | programs_lines); }

# run_service UNIT
run_service() {
	rm -f /run/camera.out
	systemctl start "$1" || journalctl --no-pager --lines 10 --unit "$1" >&2
	programs_lines </run/camera.out
}

installs_the_tools() {
	cp -r stage/usr /
	install camera /usr/local/bin
	systemd-sysusers
	systemctl daemon-reload
	udevadm control --reload
	devmempoolctl create npu --size 128M
	udevadm trigger --settle --action=add --sysname-match='devmempool*'
	systemctl start devmempool
	# So that starting a service waits for its output.
	mkdir "$units"/camera{,@}.service.d
	printf '%s\n' '[Service]' Type=oneshot StandardOutput=append:/run/camera.out |
		tee "$units"/camera{,@}.service.d/test.conf
}

a_regions_rule_reaches_its_heap() {
	recipe access-1 >/etc/udev/rules.d/61-devmempool.rules
	udevadm control --reload
	devmempoolctl create camera --size 1M --heap linux,cma
	devmempoolctl create other --size 1M --heap other
	udevadm settle
	[[ $(stat -c '%a %G' /dev/devmempool-camera /dev/dma_heap/linux,cma | uniq) = '660 video' ]]
	[[ $(stat -c '%a %G' /dev/{devmempool-other,dma_heap/other} | uniq) = '660 devmempool' ]]
	devmempoolctl destroy camera
	devmempoolctl destroy other
}

an_instance_is_limited_in_every_region() {
	put systemd-1
	takes '64 limited' '64 limited' run_service camera@0
}

so_is_a_plain_service_with_no_slice() {
	grep -v 'camera\.slice' recipes/systemd-1 >"$units"/camera.service
	takes '64 limited' '64 limited' run_service camera
}

the_slice_bounds_what_crashes_leave() {
	systemctl set-environment CRASH=1
	trap 'systemctl unset-environment CRASH; devmempoolctl release --all' EXIT
	[[ $(run_service camera@1) = 'default: 64 limited' ]]
	[[ $(run_service camera@1) = 'default: 32 limited' ]]
}

a_service_that_releases_restarts_with_all_its_memory() {
	(cd /usr/local/sbin && sed -n '/^cat >npu-reset/,/^chmod/p' \
		/usr/share/doc/devmempool/docs/troubleshooting.md | device=$DEVMEMPOOL_EDU sh -e)
	ln -s camera /usr/local/bin/npu-server
	recipe a-service-crashes-in-a-loop-1 >"$units"/npu.service
	printf '%s\n' Environment=CRASH=1 StandardOutput=append:/run/npu.out >>"$units"/npu.service
	touch /run/npu.out
	systemctl start npu
	timeout 300 sh -c 'until grep ^default: /run/npu.out | sed -n 3p | grep -q .; do sleep 1; done'
	systemctl stop npu
	[[ $(programs_lines </run/npu.out | cut -d ' ' -f 2 | uniq) = 128 ]]
}

a_sandboxed_service_gets_only_its_node() {
	put systemd-2
	takes '64 limited' closed run_service camera@2
}

a_device_filter_is_named() {
	local filtered=(systemd-run --quiet --pipe -p DevicePolicy=closed)
	refuses 'DeviceAllow=/dev/devmempool rw.*--device' "${filtered[@]}" devmempoolctl status
	refuses BindPaths= systemd-run --quiet --pipe -p PrivateDevices=yes devmempoolctl status
	# The slice could use the region that this command cannot open.
	refuses 'DeviceAllow=/dev/devmempool-npu' "${filtered[@]}" -p DeviceAllow=/dev/devmempool \
		devmempoolctl limit --cgroup /camera.slice --max 1M
}

# Nothing is pulled, and the guest has no network. Its root is an overlay already.
builds_an_image() {
	printf '%s\n' '[containers]' 'netns = "none"' '[engine]' 'pull_policy = "never"' \
		>/etc/containers/containers.conf
	printf '%s\n' '[storage]' 'driver = "vfs"' 'runroot = "/run/containers/storage"' \
		'graphroot = "/var/lib/containers/storage"' >/etc/containers/storage.conf
	tar -cf /srv/camera.tar camera -C /bin busybox
	podman import --change 'CMD ["/camera"]' /srv/camera.tar localhost/camera
}

a_container_is_limited() {
	systemctl stop camera.slice
	takes '64 limited' closed sh -ec "$(recipe docker-and-podman-1)"
}

in_session() { runuser --login alice --command "$1"; }

a_rootless_container_is_limited() {
	useradd --create-home --uid 1000 --groups devmempool alice
	put rootless-podman-1
	in_session 'podman import --change "CMD [\"/camera\"]" /srv/camera.tar localhost/camera'
	takes '48 limited' closed in_session "$(recipe rootless-podman-2)"
}

whatever_its_slice_uid_and_region() {
	local options='--cgroup-parent other.slice --user 5 --device /dev/devmempool-npu'
	takes '48 limited' '48 limited' in_session \
		"$(recipe rootless-podman-2 | sed "s|podman run|& $options|")"
}

the_configuration_limits_a_slice() {
	systemctl stop camera.slice
	put after-a-reboot-1
	put after-a-reboot-2
	systemctl restart devmempool
	takes '32 limited' '32 limited' systemd-run --quiet --pipe --slice camera.slice camera
}

every_recipe_was_followed() {
	local name
	for name in recipes/*; do
		[[ -e /run/followed-${name#*/} ]]
	done
}

require installs_the_tools
check a_regions_rule_reaches_its_heap
check an_instance_is_limited_in_every_region
check so_is_a_plain_service_with_no_slice
check the_slice_bounds_what_crashes_leave
check a_service_that_releases_restarts_with_all_its_memory
check a_sandboxed_service_gets_only_its_node
check a_device_filter_is_named
require builds_an_image
check a_container_is_limited
check a_rootless_container_is_limited
check whatever_its_slice_uid_and_region
check the_configuration_limits_a_slice
check every_recipe_was_followed
finish
