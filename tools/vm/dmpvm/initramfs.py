# SPDX-License-Identifier: MIT
"""Write a guest's initramfs."""

import stat
from pathlib import Path


def write(path: Path, files: dict[str, bytes]) -> None:
    """Write executable files, all in the root folder, as a cpio archive in the newc format."""
    with path.open("wb") as archive:
        for inode, (name, data) in enumerate([*files.items(), ("TRAILER!!!", b"")], 1):
            fields = (inode, stat.S_IFREG | 0o755, 0, 0, 1, 0, len(data), 0, 0, 0, 0,
                      len(name) + 1, 0)
            header = "070701" + "".join(f"{field:08x}" for field in fields) + name + "\0"
            for part in (header.encode(), data):
                archive.write(part + bytes(-len(part) % 4))
