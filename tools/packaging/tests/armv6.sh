#!/bin/bash
# SPDX-License-Identifier: MIT
# shellcheck disable=SC2317 # check calls the functions
#
# Plain ARMv6 has no 64-bit atomic instructions, so there the library needs libatomic.

. tools/packaging/tests/common.sh
make_scratch
cross=arm-linux-gnueabihf-

# links ARCHITECTURE COUNT: the shared library needs COUNT libraries named libatomic.
links() {
	local out=$scratch/$1 flags=(-O0 "-march=$1+fp" -marm)
	# shellcheck disable=SC2016 # make expands it
	make -s CROSS_COMPILE="$cross" O="$out" CFLAGS="${flags[*]}" LDFLAGS=-Wl,--no-undefined \
		DESTDIR="$out/root" PREFIX=/usr --eval 'library: ; $(INSTALLER) install library' \
		"$out"/{lib/libdevmempool.{a,so},tests/ctl_actor} library
	[[ $(readelf -d "$out/lib/libdevmempool.so" | grep -c 'NEEDED.*libatomic') = "$2" ]]
	# shellcheck disable=SC2046 # several flags
	"${cross}gcc" "${flags[@]}" -static -o "$out/program" -x c - $(pkg-config --define-prefix \
		--static --cflags --libs "$out/root/usr/lib/pkgconfig/devmempool.pc") <<-END
		#include <devmempool.h>
		int main(void) { return !dmp_stream_create(dmp_open(0)); }
	END
}

check links armv6 1
check links armv7-a 0
finish
