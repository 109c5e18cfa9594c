# SPDX-License-Identifier: MIT
"""Boot a guest with QEMU's edu device, load the module and run COMMAND there as root.

The guest sees the host's files read-only and the current directory writable; what it writes
to /tmp and /run is thrown away. The tools and test programs are on its PATH, $DEVMEMPOOL_KO
names the module and $DEVMEMPOOL_EDU the device. DMP_* variables are passed in.

Output and status are COMMAND's, except that a hang gives 124, and 125 is for a kernel warning,
a leak, a module that will not load or unload, or a guest that cannot be set up.
"""

import argparse
import os
import re
import shlex
import shutil
import sys
import tempfile
from pathlib import Path

from . import debian, kernels
from .guest import Guest
from .host import BUILD, CPUS, REPO, Failure, call, locked, need
from .kbuild import build_module
from .kernels import KERNELS, Kernel
from .machine import EDU_SLOT, Machine

SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


def mebibytes(text: str) -> int:
    """A size with a suffix, or in bytes. A number too small to be bytes is MiB, as for QEMU."""
    match = re.fullmatch(r"(\d+)(?:([KMGT])(?:i?B)?)?", text, re.IGNORECASE)
    if not match:
        raise argparse.ArgumentTypeError(f"'{text}' is not a size such as 512M or 2G")
    number = int(match[1])
    suffix = (match[2] or ("M" if number < 1 << 20 else "B")).upper()
    size = number << 10 * "BKMGT".index(suffix) >> 20
    if size < 64:
        raise argparse.ArgumentTypeError("a guest needs at least 64M")
    return size


def positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"'{text}' is not a whole number above 0")
    return int(text)


def parse(words: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(usage="tools/vm/run [OPTION]... -- COMMAND...",
                                     description=__doc__, allow_abbrev=False,
                                     formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("--kernel", choices=KERNELS, default=kernels.DEFAULT, metavar="NAME",
        help=f"one of {', '.join(KERNELS)} (default %(default)s)")
    add("--mem", type=mebibytes, metavar="SIZE", help="memory (default 1G; 2G on debug)")
    add("--smp", type=positive, metavar="N", help="CPUs (default 1; up to 2 on debug)")
    add("--timeout", type=positive, default=900, metavar="SECONDS",
        help="from boot to shutdown (default %(default)s)")
    add("--icount", action="store_true", help="make the guest's nanoseconds count instructions")
    add("--iommu", action="store_true", help="put edu behind intel-iommu, or SMMUv3 on arm64")
    add("--dma-bits", type=positive, default=64, metavar="N",
        help="the address bits that edu drives (default %(default)s)")
    add("--dt-overlay", type=Path, metavar="FILE",
        help="device-tree source to append to an ARM board's, as in: / { node { ... }; };")
    add("--qemu", type=shlex.split, action="extend", default=[], metavar="ARGS",
        help="more arguments for QEMU")
    add("--append", action="append", default=[], metavar="ARGS", help="more kernel arguments")
    loading = parser.add_mutually_exclusive_group().add_argument
    loading("--insmod", default="", metavar="PARAMS", help="the module's parameters")
    loading("--no-insmod", action="store_true", help="leave loading the module to COMMAND")
    add("--module", type=Path, action="append", default=[], metavar="DIR",
        help="also build the module in DIR, into $DEVMEMPOOL_MODULES")
    add("--kbuild", action="append", default=[], metavar="NAME=VALUE",
        help="build the module with this Kbuild variable")
    add("--ko", type=Path, metavar="FILE", help="use this devmempool.ko instead of building one")
    add("--make", type=str.split, default=["test-tools"], metavar="TARGETS",
        help="what to build first (default test-tools; '' for nothing)")
    add("--m32", action="store_true", help="use the tools built as 32-bit programs")
    add("--overlay", action="store_true", help="make every file writable, and discard the changes")
    add("--coverage", type=Path, metavar="DIR", help="profile the module, and save the counts here")
    add("--log", type=Path, metavar="FILE", help="save the kernel's console here")
    add("command", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)

    # argparse would take a value such as "-snapshot" for an option.
    end = words.index("--") if "--" in words else len(words)
    options = iter(words[:end])
    joined = [f"{word}={next(options, '')}" if word == "--qemu" else word for word in options]
    args = parser.parse_args(joined)
    args.command += words[end + (not args.command):]

    arch = KERNELS[args.kernel].arch
    for wrong, message in (
        (not args.command, "no COMMAND given"),
        (not KERNELS[args.kernel].sees_host, f"{args.kernel} has no 9p: use tools/vm/bare"),
        (args.dma_bits > 64, "--dma-bits is at most 64"),
        (args.dt_overlay and not KERNELS[args.kernel].foreign,
         "--dt-overlay needs --kernel arm64, arm64-16k or armhf"),
        (args.iommu and arch == "arm", "armhf has no driver for QEMU's IOMMUs"),
        (args.m32 and arch != "x86_64", "--m32 needs an x86-64 kernel under QEMU"),
        (args.coverage and args.kernel not in ("debug", "uml"), "--coverage needs debug or uml"),
        (arch == "um" and (args.qemu or args.icount or args.iommu or (args.smp or 1) > 1),
         "UML has one CPU, and no QEMU"),
        (Path.cwd() == Path("/"), "the guest may write to the current directory: leave / first"),
    ):
        if wrong:
            parser.error(message)
    return args


def userland(kernel: Kernel) -> Path:
    """The tree whose /usr the guest runs."""
    if kernel.foreign:
        return debian.sysroot("userland", debian.host_release(), kernel.foreign)
    return Path("/")


def build_tools(kernel: Kernel, m32: bool, targets: list[str]) -> Path:
    """Make targets for the guest's architecture, and return their output folder."""
    variant = kernel.foreign or "m32" * m32
    need("guest", *["tools"] * bool(targets), *["test-tools"] * ("test-tools" in targets),
         *variant.split())
    variables = [f"VARIANT={variant}"]
    if kernel.foreign:
        variables.append(f"SYSROOT={userland(kernel)}")
    if targets:
        with locked(BUILD / variant / "tools"):
            call("make", "-s", f"-j{CPUS}", *variables, *targets, cwd=REPO)
    return BUILD / variant


def command_line(args: argparse.Namespace, tools: Path) -> str:
    variables = {name: value for name, value in os.environ.items() if name.startswith("DMP_")} | {
        "PATH": f"{tools}/bin:{tools}/tests:{SYSTEM_PATH}",
        "LD_LIBRARY_PATH": f"{tools}/lib",
        "HOME": "/tmp",
        "LANG": "C.UTF-8",
        "DEVMEMPOOL_BUILD": str(tools),
        "DEVMEMPOOL_KERNEL": args.kernel,
        "DEVMEMPOOL_KO": "/run/vm/modules/devmempool.ko",
        "DEVMEMPOOL_MODULES": "/run/vm/modules",
        "DEVMEMPOOL_PARAMS": args.insmod,
    }
    if KERNELS[args.kernel].arch != "um":
        variables["DEVMEMPOOL_EDU"] = f"0000:00:{EDU_SLOT}"
    return shlex.join(["/usr/bin/env", "-i", *map("=".join, variables.items()), *args.command])


def run(args: argparse.Namespace) -> int:
    if os.uname().machine != "x86_64":
        raise Failure("guests run the host's programs, so this needs an x86-64 host")
    kernel = KERNELS[args.kernel]
    tools = build_tools(kernel, args.m32, args.make)
    kernel.prepare()
    variables = args.kbuild + ["DMP_GCOV=1"] * bool(args.coverage)
    modules = {"devmempool.ko": args.ko or build_module(kernel, variables)[0]}
    for folder in args.module:
        modules |= {path.name: path for path in build_module(kernel, folder=folder.resolve())}

    debug = kernel.name == "debug"
    # Emulated CPUs that share a real one spend their time spinning for each other.
    cpus = min(2, CPUS) if debug and not args.icount else 1
    machine = Machine(kernel, args.mem or (2048 if debug else 1024),
                      args.smp or cpus, args.icount, args.iommu, args.dma_bits, args.dt_overlay,
                      args.qemu, " ".join(args.append).split())
    settings = {
        "command": command_line(args, tools),
        "transport": "hostfs" if kernel.arch == "um" else "9p",
        "kernel": str(kernel.folder),
        "userland": str(userland(kernel)),
        "overlay": "yes" * args.overlay,
        "load": "yes" * (not args.no_insmod),
        "parameters": args.insmod,
        "coverage": "yes" * bool(args.coverage),
    }
    with tempfile.TemporaryDirectory(prefix="devmempool-", ignore_cleanup_errors=True) as scratch:
        guest = Guest(machine, Path(scratch))
        for name, module in modules.items():
            shutil.copyfile(module, guest.share / "modules" / name)
        try:
            return guest.run(settings, userland(kernel), args.timeout)
        finally:
            if args.log:
                args.log.write_text(guest.log())
            if args.coverage and (guest.share / "gcov").exists():
                args.coverage.mkdir(parents=True, exist_ok=True)
                shutil.move(guest.share / "gcov", args.coverage / Path(scratch).name)


def main() -> int:
    return run(parse(sys.argv[1:]))
