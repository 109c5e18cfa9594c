# SPDX-License-Identifier: MIT
"""Load the module and run one test program in a guest that sees none of the host's files.

This is for the cloud kernels, which have no 9p. The guest has busybox, the program and the
libraries that it links against. The output is the console's, and the status the program's.
"""

import argparse
import re
import shlex
import tempfile
from pathlib import Path

from . import console, initramfs, run
from .host import VM, Failure, call
from .kbuild import build_module
from .kernels import KERNELS
from .machine import Machine


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--kernel", required=True,
        choices=[name for name, kernel in KERNELS.items() if kernel.arch == "x86_64"])
    add("--ko", type=Path, metavar="FILE", help="use this devmempool.ko instead of building one")
    add("--timeout", type=run.positive, default=900, metavar="SECONDS")
    add("program", help="one of build/tests")
    add("arguments", nargs=argparse.REMAINDER)
    args = parser.parse_args()

    kernel = KERNELS[args.kernel]
    kernel.prepare()
    program = run.build_tools(kernel, m32=False, targets=["test-tools"]) / "tests" / args.program
    libraries = map(Path, re.findall(r"(/\S+) \(0x", call("ldd", program)))
    files = {path.name: path.read_bytes() for path in (program, Path("/bin/busybox"), *libraries)}
    files["devmempool.ko"] = (args.ko or build_module(kernel)[0]).read_bytes()
    files["init"] = (VM / "guest/bare-init").read_bytes()
    files["command"] = shlex.join([f"/{program.name}", *args.arguments]).encode()

    machine = Machine(kernel, memory_mib=1024, cpus=1, icount=False, iommu=False, dma_bits=64,
                      dt_overlay=None, qemu_args=[], kernel_args=[])
    with tempfile.TemporaryDirectory(prefix="devmempool-") as scratch:
        archive = Path(scratch, "initramfs")
        initramfs.write(archive, files)
        log = call("timeout", "--foreground", str(args.timeout),
                   *machine.command(archive, {}, Path(scratch)))
    print(log, end="")
    if complaint := console.complaint(log):
        raise Failure(f"the kernel complained:\n{complaint}")
    if not (status := re.search(r"^@@ status (\d+)$", log, re.MULTILINE)):
        raise Failure("the module did not load or unload, or the guest stopped early")
    return int(status[1])
