# SPDX-License-Identifier: MIT
"""Unpack Debian packages of any release and architecture, without installing them."""

import os
import platform
import re
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from .host import CACHE, CPUS, Failure, announce, call, ensure, locked, packages

KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"


def host_release() -> str:
    """The newest of the two supported releases whose programs run here."""
    libc = tuple(int(part) for part in platform.libc_ver()[1].split(".")[:2] if part)
    return "trixie" if libc >= (2, 41) else "bookworm"


def mirrors() -> tuple[str, str | None]:
    """The main and the security mirror that this machine uses."""
    if not Path(KEYRING).exists():
        raise Failure("the guests' kernels come from Debian: this needs apt, dpkg, "
                      "debian-archive-keyring and a Debian mirror in DEVMEMPOOL_MIRROR")
    if mirror := os.environ.get("DEVMEMPOOL_MIRROR"):
        return mirror, f"{mirror.rstrip('/')}-security"
    targets = call("apt-get", "indextargets", "--no-release-info", "--format",
                   "$(RELEASE) $(REPO_URI)", "Component: main").splitlines()
    sources = [line.split() for line in targets]
    # Other vendors name their suites after the release too, but only Debian has these.
    main = [uri for suite, uri in sources if suite.endswith("-updates")]
    main += [uri for suite, uri in sources if suite in ("bookworm", "trixie", "stable", "sid")]
    security = [uri for suite, uri in sources if suite.endswith("-security")]
    if not main:
        raise Failure("no Debian mirror in apt's sources: name one in DEVMEMPOOL_MIRROR")
    return main[0], security[0] if security else None


class Archive:
    """A release's packages, through apt lists of our own."""

    def __init__(self, release: str, arch: str) -> None:
        self.folder = CACHE / "apt" / f"{release}-{arch}"
        settings = {
            "Dir::Etc::SourceList": self.folder / "sources.list",
            "Dir::Etc::SourceParts": "-",
            "Dir::Etc::PreferencesParts": self.folder / "preferences.d",
            "Dir::State::Lists": self.folder / "lists",
            "Dir::State::Status": "/dev/null",
            "Dir::Cache": self.folder,
            "APT::Architecture": arch,
            "APT::Architectures": arch,
            "APT::Install-Recommends": "false",
            "Acquire::Languages": "none",
            "Acquire::Retries": "3",
            "Debug::NoLocking": "true",
        }
        self.options = [f"-o{name}={value}" for name, value in settings.items()]

        main, security = mirrors()
        sources = [(main, release)]
        if release == "trixie":
            sources.append((main, "trixie-backports"))
        if security:
            sources.append((security, f"{release}-security"))
        with locked(self.folder):
            for name in ("lists/partial", "archives/partial", "preferences.d"):
                (self.folder / name).mkdir(parents=True, exist_ok=True)
            (self.folder / "sources.list").write_text("".join(
                f"deb [signed-by={KEYRING}] {uri} {suite} main\n" for uri, suite in sources))
            call("apt-get", *self.options, "update")

    def names(self, prefix: str) -> list[str]:
        return call("apt-cache", *self.options, "pkgnames", prefix).split()

    def depends(self, package: str) -> list[str]:
        return re.findall(r"Depends: (\S+)", call("apt-cache", *self.options, "depends", package))

    def with_dependencies(self, wanted: list[str]) -> list[str]:
        plan = call("apt-get", *self.options, "--simulate", "install", *wanted)
        return re.findall(r"^Inst (\S+)", plan, re.MULTILINE)

    def unpack(self, wanted: list[str], root: Path) -> None:
        """Unpack into root, laid out with a merged /usr."""
        for name in ("bin", "sbin", "lib", "lib64"):
            (root / "usr" / name).mkdir(parents=True, exist_ok=True)
            if not (root / name).is_symlink():
                (root / name).symlink_to(f"usr/{name}")

        def extract(deb: Path) -> None:
            call("bash", "-o", "pipefail", "-c", 'dpkg-deb --fsys-tarfile "$0" | '
                 'tar -x --keep-directory-symlink --no-same-owner -C "$1"', deb, root)

        with tempfile.TemporaryDirectory(dir=self.folder) as downloads:
            call("apt-get", *self.options, "download", *wanted, cwd=Path(downloads))
            with ThreadPoolExecutor(CPUS) as pool:
                list(pool.map(extract, Path(downloads).glob("*.deb")))
        confine_links(root)


def confine_links(root: Path) -> None:
    """Make absolute links point into root, not at the host's files."""
    for folder, folders, files in os.walk(root):
        for link in (Path(folder, name) for name in folders + files):
            if link.is_symlink() and (target := os.readlink(link)).startswith("/"):
                link.unlink()
                inside = Path(f"{root}{target}")
                link.symlink_to(os.path.relpath(inside.parent.resolve() / inside.name, folder))


def sysroot(group: str, release: str, arch: str) -> Path:
    """A tree that holds a group of tools/vm/packages and all that it depends on."""
    name = group if arch == "amd64" else f"{arch}-{group}"
    root = CACHE / "sysroots" / name
    wanted = packages(group)

    def fetch() -> None:
        announce(f"Fetching the {name} into {root}")
        archive = Archive(release, arch)
        archive.unpack(archive.with_dependencies(wanted), root)
        (root / "usr/bin/awk").symlink_to("mawk")

    ensure(root, " ".join([release, *wanted]), fetch)
    return root
