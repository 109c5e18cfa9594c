#!/bin/bash
# SPDX-License-Identifier: MIT
# shellcheck disable=SC2317 # check calls the functions
#
# Usage: stages.sh packages|source first|second KDIR
# What an administrator and two users do on the clean system, before and after a reboot.

# shellcheck source=../common.sh
TAP_SH=./tap.sh . ./common.sh
route=$1
kdir=$3
modules=/lib/modules/$(uname -r)
prefix=/usr
[[ $route = packages ]] || prefix=/usr/local

as() { setpriv --reuid "$1" --regid "$1" --init-groups env HOME="/home/$1" "${@:2}"; }
list_files() { find /usr /etc /var/lib/dkms -xdev ! -type d ! -path '/etc/*-' | sort; }

# eventually COMMAND...: udev and systemd work in the background.
eventually() {
	for _ in {1..120}; do
		! "$@" || return 0
		sleep 2
	done
	journalctl --boot --no-pager --lines 30
	false
}

has_only_kernel_headers() {
	mkdir -p "$modules/kernel"
	cp "${kdir%/usr/src/*}$modules"/modules.{order,builtin,builtin.modinfo} "$modules"
	ln -s "$kdir" "$modules/build"
	depmod
	useradd --create-home member
	useradd --create-home stranger
	list_files >/root/before
	absent devmempool /root/before /etc/group /proc/modules
}

installs_the_packages() {
	dpkg -i build/deb/*.deb
	[[ $(dkms status) = devmempool*installed ]]
	[[ $(modinfo -n devmempool) = */updates/dkms/* ]]
	absent -iE 'warning|error' /var/lib/dkms/devmempool/kernel-*/log/make.log
}

installs_the_source() {
	make -C clone install KDIR="$kdir"
	modprobe devmempool
}

the_group_alone_gets_the_region() {
	eventually systemctl is-active devmempool
	udevadm settle
	[[ $(stat -c '%a %U %G' /dev/devmempool) = '660 root devmempool' ]]
	[[ $(stat -c '%a %U %G' /dev/devmempool-control) = '600 root root' ]]
	usermod -aG devmempool member
	as member devmempoolctl status
	refuses group as stranger devmempoolctl status
}

# What the device's own udev rule would do.
share_edu() { chown member "/sys/bus/pci/devices/$DEVMEMPOOL_EDU"/{config,resource0}; }

a_members_c_program_moves_data() {
	local examples=$prefix/share/doc/devmempool/tools/examples
	share_edu
	# shellcheck disable=SC2046 # several flags
	as member gcc -o /home/member/copy -I"$examples" guest/copy.c "$examples/edu.c" \
		$(pkg-config --cflags --libs devmempool)
	[[ $(ldd /home/member/copy) = *libdevmempool.so.0*/lib/* ]]
	as member /home/member/copy
}

a_members_numpy_script_moves_data() {
	share_edu
	as member python3 -B guest/copy_array.py
}

has_manual_pages() {
	man -w devmempoolctl
	man -w 3 dmp_alloc
}

takes_a_configuration() {
	cat >/etc/devmempool.conf <<EOF
[region camera]
size = 16M
heap = frames

[limit member]
max = 4M
EOF
	systemctl reload-or-restart devmempool
	eventually as member test -w /dev/devmempool-camera
}

regions_and_limits_are_back() {
	eventually systemctl is-active devmempool
	udevadm settle
	[[ $(stat -c '%a %G' /dev/{devmempool,devmempool-camera,dma_heap/frames} | uniq) = \
		'660 devmempool' ]]
	refuses OverLimitError as member python3 -Bc 'from devmempool import Pool
assert Pool("camera").info().size == 16 << 20
Pool().stream().alloc(5 << 20)'
	as member python3 -Bc 'from devmempool import Pool; Pool().stream().alloc(2 << 20)'
}

and_come_back_with_the_module() {
	eventually rmmod devmempool
	eventually eval '! systemctl is-active devmempool'
	modprobe devmempool
	eventually as member test -w /dev/devmempool-camera
	eventually systemctl is-active devmempool
}

removes_the_packages() {
	dpkg --purge devmempool-{dkms,tools} libdevmempool{0,-dev} python3-devmempool
	[[ ! $(dkms status) ]]
}

removes_the_source() {
	make -C clone uninstall
	rmmod devmempool
}

leaves_only_the_configuration() {
	rm /etc/devmempool.conf
	list_files | grep -v '^/var/lib/dkms/mok\.' | diff /root/before -
	[[ ! $(find /usr /etc /var/lib/dkms -xdev -name '*devmempool*') ]]
	[[ ! -e /sys/module/devmempool && ! -e /dev/devmempool ]]
	refuses 'not found' modprobe devmempool
}

if [[ $2 = first ]]; then
	require has_only_kernel_headers
	require "installs_the_$route"
	check the_group_alone_gets_the_region
	check a_members_c_program_moves_data
	check a_members_numpy_script_moves_data
	check has_manual_pages
	check takes_a_configuration
else
	check regions_and_limits_are_back
	check and_come_back_with_the_module
	require "removes_the_$route"
	check leaves_only_the_configuration
fi
finish
