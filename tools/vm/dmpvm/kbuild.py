# SPDX-License-Identifier: MIT
"""Build the module for one of the guests' kernels, without booting it."""

import argparse
import hashlib
import os
import shutil
import subprocess
from collections.abc import Callable, Sequence
from pathlib import Path

from . import kernels
from .host import BUILD, CACHE, CPUS, REPO, Failure, ensure, need, stamp_of
from .kernels import KERNELS, Kernel

SOURCES = ("Kbuild", "drivers", "include", "uapi")
KEPT_MODULES = 64
SYMBOLS = "Module.symvers"


def fingerprint(kernel: Kernel, roots: list[Path]) -> str:
    """Changes with any source. Kbuild takes seconds to find that nothing has."""
    digest = hashlib.sha256(str(stamp_of(kernel.folder).stat().st_mtime_ns).encode())
    for path in sorted(path for root in roots for path in (root, *root.rglob("*"))):
        if path.is_file():
            digest.update(os.fsencode(path.relative_to(REPO)) + path.read_bytes())
    return digest.hexdigest()


def shared_module(key: str, make: Callable[[], list[Path]]) -> Path:
    """Build a module once for all clones and branches that have the same source."""
    folder = CACHE / "modules" / key[:20]

    def fill() -> None:
        module = make()[0]
        shutil.copy(module, folder)
        shutil.copy(module.parents[2] / SYMBOLS, folder)
        stamps = sorted(folder.parent.glob(f"*/{stamp_of(folder).name}"), key=os.path.getmtime)
        for stamp in stamps[:-KEPT_MODULES]:
            shutil.rmtree(stamp.parent, ignore_errors=True)
            Path(f"{stamp.parent}.lock").unlink(missing_ok=True)

    ensure(folder, key, fill)
    return folder / "devmempool.ko"


def with_usr(root: Path | None) -> list[str]:
    """A command prefix that shows root's /usr in place of the host's, to that command alone."""
    if root is None:
        return []
    as_root = ["--map-root-user"] if os.geteuid() else []
    return ["unshare", "--mount", *as_root, "sh", "-c",
            'mount --bind "$0/usr" /usr && PATH=/usr/bin exec "$@"', str(root)]


def build_module(kernel: Kernel, variables: Sequence[str] = (), folder: Path = REPO) -> list[Path]:
    """Build the modules of folder's Kbuild, with these Kbuild variables, and return them."""
    if not folder.is_relative_to(REPO) or not (folder / "Kbuild").exists():
        raise Failure(f"{folder} is not a folder of this checkout with a Kbuild")
    kernel.prepare()
    relative = folder.relative_to(REPO)
    output = BUILD / "modules" / "-".join(
        [kernel.name, *relative.parts, *(v.replace("=", "").replace("/", "") for v in variables)])

    def build() -> None:
        need("guest")
        toolchain = kernel.toolchain()
        # Line numbers are all the debug information that a stack trace needs.
        flags = [f"ARCH={kernel.arch}", "CONFIG_DEBUG_INFO=", "CONFIG_DEBUG_INFO_BTF_MODULES=",
                 "KCFLAGS=-g1", *variables]
        if "$(DEVMEMPOOL)" in (folder / "Kbuild").read_text():
            symbols = build_module(kernel)[0].with_name(SYMBOLS)
            flags += [f"DEVMEMPOOL={output}", f"KBUILD_EXTRA_SYMBOLS={symbols}"]
        if isinstance(kernel, kernels.Built):
            flags.append(f"DMP_KSRC={kernels.source()}")
        elif toolchain is None:
            prefix = kernels.cross_prefix(kernel)
            flags += [f"CROSS_COMPILE={prefix}", f"CC={prefix}gcc"]
        make = ["make", "-s", f"-j{CPUS}", "module", f"KDIR={kernel.kdir.resolve()}",
                f"MODULE_O={output}", f"MODULE_DIR={relative}", f"MODULE_FLAGS={' '.join(flags)}"]
        if subprocess.run(with_usr(toolchain) + make, cwd=REPO, stdin=subprocess.DEVNULL,
                          stdout=2, check=False).returncode:
            raise Failure(f"the module does not build for kernel {kernel.name}")

    roots = [REPO / name for name in SOURCES]
    roots += [folder] if relative.parts else [REPO / "kunit"] * ("DMP_KUNIT=1" in variables)
    key = fingerprint(kernel, roots)

    def build_here() -> list[Path]:
        ensure(output, key, build, incremental=True)
        return sorted(output.rglob("*.ko"))

    return build_here() if variables or relative.parts else [shared_module(key, build_here)]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kernel", choices=KERNELS, default=kernels.DEFAULT)
    parser.add_argument("--module", metavar="DIR", type=Path, default=REPO,
                        help="build the module in DIR instead")
    parser.add_argument("--print", choices=("module", "kdir", "source"), default="module",
                        help="the path to prepare and print: the module (the default), "
                        "the kernel's build tree, or the 6.12 source")
    parser.add_argument("variables", nargs="*", metavar="NAME=VALUE", help="passed to Kbuild")
    args = parser.parse_args()
    kernel = KERNELS[args.kernel]
    if args.print == "source":
        print(kernels.source())
    elif args.print == "kdir":
        kernel.prepare()
        print(kernel.kdir.resolve())
    else:
        print(*build_module(kernel, args.variables, args.module.resolve()), sep="\n")
    return 0
