#!/bin/bash
# SPDX-License-Identifier: MIT
# shellcheck disable=SC2317 # check calls the functions
#
# Builds the source tarball for arm64, with the commands of Yocto and Buildroot, and runs the result.

. tools/packaging/tests/common.sh
make_scratch
source=$scratch/devmempool-$(<tools/packaging/VERSION)
cross=aarch64-linux-gnu-
kdir=$(tools/vm/kbuild --kernel arm64 --print kdir) || exit
release=$(kernel_release arm64) || exit
sysroot=$(tools/packaging/tests/prepare userland arm64) || exit

unpacks() {
	make -s dist O="$scratch"
	tar -xzf "$source.tar.gz" -C "$scratch"
}

the_manuals_commands_work() {
	forbid_uname_r
	cd "$source"
	export CROSS_COMPILE=$cross ARCH=arm64
	make SYSROOT="$sysroot" KDIR="$kdir"
	make SYSROOT="$sysroot" KDIR="$kdir" DESTDIR="$scratch/rootfs" PREFIX=/usr install
	[[ $(readelf -h "$scratch/rootfs/usr/bin/devmempoolctl") = *AArch64* ]]
	[[ $(modinfo -F vermagic "$scratch/rootfs/lib/modules/$release/$module") = "$release "* ]]
	ls "$scratch/rootfs/lib/modules/$release"/devmempool/{Module.symvers,{include,uapi}/linux/*.h}
	[[ ! -e $scratch/asked-uname ]]
	# Kbuild keeps what it can of this in the next build.
	rm -r build/{obj,lib,bin}
}

# Yocto's flags are in the environment, and it refuses files that lack them or have a build path.
yocto_builds_the_tools() {
	forbid_uname_r
	export CC="${cross}gcc --sysroot=$sysroot" AR=${cross}ar LDFLAGS=-Wl,--build-id=0x0123abcd
	export CFLAGS="-O2 -g -Wformat -Werror=format-security -ffile-prefix-map=$source=/usr/src/debug"
	make -C "$source" tools
	make -C "$source" install-tools DESTDIR="$scratch/yocto" PREFIX=/usr LIBDIR=/usr/lib64 \
		PYTHONDIR=/usr/lib/python3/site-packages
	for file in "$scratch"/yocto/usr/{bin/devmempoolctl,lib64/libdevmempool.so.0}; do
		headers=$(readelf -hnd "$file")
		[[ $headers = *AArch64*0123abcd* && $headers != *PATH*"$scratch"* ]]
	done
	absent -rlF "$source" "$scratch/yocto"
	[[ ! -e $scratch/asked-uname ]]
}

# As module.bbclass does, where O is the kernel's output folder.
yocto_builds_the_module() {
	local words=(-C "$source" CC="${cross}gcc" LD="${cross}ld" O="$kdir")
	forbid_uname_r
	export ARCH=arm64 CROSS_COMPILE=$cross KERNEL_SRC=$kdir
	make "${words[@]}" KERNEL_PATH="$kdir" KERNEL_SRC="$kdir" module
	make "${words[@]}" DEPMOD=echo MODLIB="$scratch/yocto/lib/modules/$release" modules_install
	ls "$source/build/module/Module.symvers"
	[[ $(modinfo -F vermagic "$scratch/yocto/lib/modules/$release/$module") = "$release "* ]]
	[[ ! -e $scratch/asked-uname ]]
}

buildroot_builds_the_module() {
	local words=(-C "$kdir" M="$source" ARCH=arm64 CROSS_COMPILE="$cross" CC="${cross}gcc")
	forbid_uname_r
	make "${words[@]}" modules
	make "${words[@]}" INSTALL_MOD_PATH="$scratch/buildroot" modules_install
	[[ $(find "$scratch/buildroot" -name devmempool.ko) && ! -e $scratch/asked-uname ]]
}

the_target_runs_them() {
	tools/vm/run --kernel arm64 --make '' --ko "$scratch/yocto/lib/modules/$release/$module" -- \
		env LD_LIBRARY_PATH="$scratch/yocto/usr/lib64" "$scratch/yocto/usr/bin/devmempoolctl" \
		info | grep system
}

module=updates/drivers/devmempool/devmempool.ko
require unpacks
require the_manuals_commands_work
require yocto_builds_the_tools
require yocto_builds_the_module
check the_target_runs_them
check buildroot_builds_the_module
finish
