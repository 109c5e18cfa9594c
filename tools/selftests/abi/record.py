# SPDX-License-Identifier: MIT
"""The record of the ABI: one fact a line, each of which must stay true for ever."""

from pathlib import Path

from facts import Facts

HEADING = "# What built programs rely on. `make abi-record` adds to it; nothing is taken away.\n"

# Userspace and the module each take these two to fill a page, so they cannot grow.
FIXED_SIZE = ("size devmempool_stream_page", "size devmempool_ring_entry")


def may_rise(key: str) -> bool:
    """The module is told the size of its structs. The library is not."""
    return key == "constant DEVMEMPOOL_ABI_VERSION" or (
        key.startswith("size devmempool_") and key not in FIXED_SIZE)


def breaks(record: Facts, present: Facts) -> list[str]:
    found = []
    for key, was in record.items():
        now = present.get(key)
        if now != was and not (now and may_rise(key) and int(now, 0) > int(was, 0)):
            found.append(f"{key} was {was}, and is {now or 'gone'}")
    return found


def read(path: Path) -> Facts:
    lines = [line for line in path.read_text().splitlines() if not line.startswith("#")]
    return dict(line.split(" = ", 1) for line in lines)


def write(path: Path, facts: Facts) -> None:
    path.write_text(HEADING + "".join(f"{key} = {value}\n" for key, value in facts.items()))
