#!/bin/bash
# SPDX-License-Identifier: MIT
# shellcheck disable=SC2317 # check calls the functions
#
# Usage: kernel-upgrade.sh KERNEL
# DKMS builds the installed source for a kernel other than the running one, with no warning and
# without asking which is running. A guest then loads that very module and runs selftests on it.

. tools/packaging/tests/common.sh
make_scratch
kernel=$1
kdir=$(tools/vm/kbuild --kernel "$kernel" --print kdir) || exit
release=$(kernel_release "$kernel") || exit
toolchain=$(tools/packaging/tests/prepare toolchain "$kernel") || exit
package=devmempool/$(<tools/packaging/VERSION)

# DKMS runs the make that is on PATH. It asks `uname -r` itself, so only what it starts may not.
wrap_make() {
	mkdir "$scratch/bin"
	(forbid_uname_r)
	cat >"$scratch/bin/make" <<EOF
#!/bin/sh
exec unshare --mount sh -c 'mount --bind "$toolchain/usr" /usr &&
	PATH=$scratch/no-uname:/usr/bin exec make "\$@"' - "\$@"
EOF
	chmod +x "$scratch/bin/make"
	PATH=$scratch/bin:$PATH
}

# With trees of its own, so that this machine's modules are neither seen nor changed.
private_dkms() {
	local as_root=()
	[[ $EUID = 0 ]] || as_root=(--map-root-user)
	# shellcheck disable=SC2016 # the inner shell expands them
	unshare --mount "${as_root[@]}" sh -c 'mount --bind "$0" /var/lib/dkms && exec dkms "$@"' \
		"$scratch/dkms" "$@" -k "$release" --kernelsourcedir "$kdir" --no-depmod \
		--sourcetree "$scratch/usr/src" --installtree "$scratch/modules"
}

dkms_builds_and_installs() {
	make -s install-dkms DESTDIR="$scratch"
	mkdir -p "$scratch/dkms" "$scratch/modules/$release/kernel"
	wrap_make
	private_dkms install "$package" || { cat "$scratch/dkms/$package/build/make.log"; false; }
	[[ $(private_dkms status) = *"$release"*installed* ]]
	[[ $(modinfo -F vermagic "$module") = "$release "* ]]
}

with_no_warning_and_no_uname() {
	local log=("$scratch/dkms/$package/$release"/*/log/make.log)
	grep -q 'CC \[M\]' "${log[0]}"
	absent -iE 'warning|error' "${log[0]}"
	[[ ! -e $scratch/asked-uname ]]
}

another_dkms_module_builds_against_it() {
	cp -r tools/examples/driver "$scratch/usr/src/edu_jobs-1"
	PATH=$scratch/bin:$PATH DEVMEMPOOL=$scratch/modules/$release/devmempool \
		private_dkms install edu_jobs/1
	[[ $(modinfo -F depends "${module%/*}"/edu_jobs.ko*) = devmempool ]]
}

removing_it_leaves_no_header() {
	private_dkms remove edu_jobs/1
	private_dkms remove "$package"
	[[ ! -e $scratch/modules/$release/devmempool ]]
}

a_kernel_without_dma_buf_is_skipped() {
	mkdir -p "$scratch/lacking/include"
	grep -v '^CONFIG_DMA_SHARED_BUFFER=' "$kdir/.config" >"$scratch/lacking/.config"
	kdir=$scratch/lacking release=6.1.0-lacking refuses BUILD_EXCLUSIVE private_dkms build "$package"
}

the_module_loads_and_passes() {
	if [[ $kernel = cloud-* ]]; then
		tools/vm/bare --kernel "$kernel" --ko "$module" hardware_test 'nofence_*' 'dma_*' 'export_*'
		return
	fi
	tools/vm/run --kernel "$kernel" --ko "$module" --timeout 3000 -- \
		tools/selftests/run abi_rules ordering trust kinds kinds_dma
}

module=$scratch/modules/$release/updates/dkms/devmempool.ko
require dkms_builds_and_installs
check with_no_warning_and_no_uname
check a_kernel_without_dma_buf_is_skipped
check another_dkms_module_builds_against_it
check the_module_loads_and_passes
check removing_it_leaves_no_header
finish
