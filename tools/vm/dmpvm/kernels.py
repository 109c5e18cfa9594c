# SPDX-License-Identifier: MIT
"""The guests' kernels: Debian's, unpacked, and ours, built from Debian's source."""

import re
import shutil
import struct
import sys
from dataclasses import dataclass
from pathlib import Path

from . import debian
from .host import CACHE, CPUS, REPO, VM, Failure, announce, call, ensure, locked, need

SOURCE_PACKAGE = "linux-source-6.12"
# What a stock kernel must load before it can reach the host's files.
BOOT_MODULES = ("virtio_pci", "9pnet_virtio", "9p", "overlay")
# By Kbuild's ARCH=: Debian's name for a foreign architecture, and its compiler's prefix.
FOREIGN = {"arm64": ("arm64", "aarch64-linux-gnu-"), "arm": ("armhf", "arm-linux-gnueabihf-")}


@dataclass(frozen=True)
class Kernel:
    name: str
    arch: str  # as Kbuild's ARCH=

    @property
    def foreign(self) -> str:
        """Debian's name for the architecture, unless the guest runs the host's programs."""
        return FOREIGN[self.arch][0] if self.arch in FOREIGN else ""

    @property
    def folder(self) -> Path:
        return CACHE / "kernels" / self.name

    @property
    def image(self) -> Path:
        return self.folder / "vmlinux"

    @property
    def kdir(self) -> Path:
        """The tree that modules are built against."""
        return self.folder

    @property
    def sees_host(self) -> bool:
        """Whether it can mount the host's files, as tools/vm/run needs."""
        return True

    def prepare(self) -> None:
        """Fetch or build whatever the cache lacks."""
        raise NotImplementedError

    def toolchain(self) -> Path | None:
        """A tree whose /usr has this kernel's compiler, if the host's will not do."""
        return None


@dataclass(frozen=True)
class Stock(Kernel):
    series: str
    release: str
    flavour: str = "amd64"
    oldest: bool = False  # of the series in the archive, rather than the newest

    @property
    def kdir(self) -> Path:
        return self.folder / "build"

    @property
    def sees_host(self) -> bool:
        return not self.flavour.startswith("cloud")

    def prepare(self) -> None:
        ensure(self.folder, self.series, self._fetch)

    def toolchain(self) -> Path | None:
        if self.release in ("bookworm", debian.host_release()):
            return None
        return debian.sysroot("toolchain", self.release, "amd64")

    def _fetch(self) -> None:
        announce(f"Fetching Debian's Linux {self.series} for {self.flavour} into {self.folder}")
        need("guest")
        version = self._unpack()
        self.kdir.symlink_to(f"usr/src/linux-headers-{version}")
        makefile = self.kdir / "Makefile"
        makefile.write_text(makefile.read_text().replace("/usr/src/", f"{self.folder}/usr/src/"))

        images = [*self.folder.glob("boot/vmlinuz-*"), *self.folder.glob("lib/modules/*/vmlinuz*")]
        if self.flavour in ("amd64", "rt-amd64"):
            extract_vmlinux(images[0], self.image)
        else:
            shutil.copy(images[0], self.image)
        if self.sees_host:
            call("depmod", "--basedir", self.folder, version)
            self._collect_boot_modules(version)

    def _unpack(self) -> str:
        """Unpack a kernel of the series, and return its `uname -r`."""
        arch = self.foreign or "amd64"
        archive = debian.Archive(self.release, arch)
        pattern = re.compile(
            rf"linux-headers-({re.escape(self.series)}\.[^-]+(-\d+)?-{self.flavour})")
        versions = [match[1] for match in map(pattern.fullmatch, archive.names("linux-headers-"))
                    if match]
        if not versions:
            raise Failure(f"Debian {self.release} no longer has Linux {self.series}")
        versions.sort(key=lambda text: [int(n) for n in re.findall(r"\d+", text)])
        version = versions[0 if self.oldest else -1]

        headers = f"linux-headers-{version}"
        depends = archive.depends(headers)
        if arch == "armhf":  # never signed
            image = [f"linux-image-{version}"]
        else:
            image = archive.names(f"linux-image-{version}-unsigned") or [
                f"linux-{part}-{version}" for part in ("base", "binary-unsigned", "modules")]
        common = [name for name in depends if name.endswith(("-common", "-common-rt"))]
        archive.unpack([headers, *common, *image], self.folder)
        # Debian's modpost reads device tables with the word size that it was itself built for.
        tools = "i386" if arch == "armhf" else "amd64"
        native = archive if arch == tools else debian.Archive(self.release, tools)
        native.unpack([name for name in depends if name.startswith("linux-kbuild")], self.folder)
        return version

    def _collect_boot_modules(self, version: str) -> None:
        """Number them in load order, without the compression and BTF that slow a boot."""
        plan = call("modprobe", "--config", "/dev/null", "--dirname", self.folder, "--set-version",
                    version, "--show-depends", "--all", *BOOT_MODULES)
        paths = dict.fromkeys(re.findall(r"^insmod (.*\.ko\S*)", plan, re.MULTILINE))
        (self.folder / "boot-modules").mkdir()
        for index, path in enumerate(map(Path, paths)):
            copy = self.folder / "boot-modules" / f"{index:02}-{path.name}"
            shutil.copy(path, copy)
            if copy.suffix == ".xz":
                call("unxz", copy)
                copy = copy.with_suffix("")
            call(f"{cross_prefix(self)}objcopy", "--remove-section=.BTF", copy)


@dataclass(frozen=True)
class Built(Kernel):
    fragments: tuple[Path, ...]

    def prepare(self) -> None:
        text = "\n".join(path.read_text() for path in self.fragments)
        options = re.findall(r"^CONFIG_.*", text, re.MULTILINE)

        def build() -> None:
            need("kernel-build")
            tree = source()
            with locked(CACHE / "kernel-build"):
                announce(f"Building the {self.name} kernel in {self.folder}; this takes minutes")
                self._build(tree, options)

        ensure(self.folder, "\n".join(options), build, incremental=True)

    def _build(self, tree: Path, options: list[str]) -> None:
        make = ("make", "-s", "-C", str(tree), f"O={self.folder}", f"ARCH={self.arch}")
        wanted = self.folder / "wanted.config"
        wanted.write_text("\n".join(options) + "\n")
        call(*make, f"KCONFIG_ALLCONFIG={wanted}", "allnoconfig")
        got = set((self.folder / ".config").read_text().splitlines())
        unmet = [option for option in options
                 if (option[:-1] + "y" in got if option.endswith("=n") else option not in got)]
        if unmet:
            raise Failure(f"Kconfig refused, for the {self.name} kernel: {' '.join(unmet)}")
        call(*make, f"-j{CPUS}", "vmlinux", "modules")


class BuiltByKunit(Built):
    def _build(self, tree: Path, options: list[str]) -> None:
        call(*kunit_py(), "build", f"--jobs={CPUS}", f"--build_dir={self.folder}",
             *(f"--kunitconfig={path}" for path in self.fragments), cwd=tree)


def source() -> Path:
    """Debian's kernel source, fetched if need be."""
    folder = CACHE / "source"

    def fetch() -> None:
        announce(f"Fetching {SOURCE_PACKAGE} into {folder}")
        need("kernel-build")
        package = folder / "package"
        debian.Archive(debian.host_release(), "amd64").unpack([SOURCE_PACKAGE], package)
        call("tar", "-x", "--no-same-owner", "-I", "xz -T0", "-C", folder,
             "-f", package / f"usr/src/{SOURCE_PACKAGE}.tar.xz")
        shutil.rmtree(package)

    ensure(folder, SOURCE_PACKAGE, fetch)
    return folder / SOURCE_PACKAGE


def kunit_py() -> list[str]:
    return [sys.executable, "-B", str(source() / "tools/testing/kunit/kunit.py")]


def cross_prefix(kernel: Kernel) -> str:
    if not kernel.foreign:
        return ""
    need(kernel.foreign)
    return FOREIGN[kernel.arch][1]


def extract_vmlinux(bzimage: Path, vmlinux: Path) -> None:
    """Decompress once here: an emulated CPU would spend seconds on it at every boot."""
    data = bzimage.read_bytes()
    # The offsets are those of Documentation/arch/x86/boot.rst. The payload ends with its size.
    offset, length = struct.unpack_from("<II", data, 0x248)
    start = (data[0x1F1] + 1) * 512 + offset
    payload = data[start:start + length - 4]
    tool, suffix = ("xz", ".xz") if payload.startswith(b"\xfd7zXZ") else ("zstd", ".zst")
    packed = vmlinux.with_suffix(suffix)
    packed.write_bytes(payload)
    call(tool, "-d", packed)
    packed.unlink(missing_ok=True)


def configs(*names: str) -> tuple[Path, ...]:
    return tuple(VM / "configs" / f"{name}.config" for name in names)


KERNELS: dict[str, Kernel] = {kernel.name: kernel for kernel in (
    Stock("6.1", "x86_64", "6.1", "bookworm"),
    Stock("6.12", "x86_64", "6.12", debian.host_release()),
    Stock("7.3", "x86_64", "7.3", "trixie"),
    Stock("rt", "x86_64", "6.12", debian.host_release(), "rt-amd64"),
    Stock("arm64", "arm64", "6.1", "bookworm", "arm64"),
    Stock("arm64-16k", "arm64", "6.12", debian.host_release(), "arm64-16k"),
    # Up to 6.1.192, unmap_mapping_range() cuts its offset to 32 bits, which the tests should meet.
    Stock("armhf", "arm", "6.1", "bookworm", "armmp", oldest=True),
    Stock("cloud-6.1", "x86_64", "6.1", "bookworm", "cloud-amd64"),
    Stock("cloud-6.12", "x86_64", "6.12", debian.host_release(), "cloud-amd64"),
    Built("debug", "x86_64", configs("base", "qemu", "debug")),
    Built("bench", "x86_64", configs("base", "qemu", "bench")),
    BuiltByKunit("uml", "um", (REPO / "kunit/.kunitconfig",)),
    Built("uml-bench", "um", configs("base", "uml-bench")),
)}
DEFAULT = "6.12"
