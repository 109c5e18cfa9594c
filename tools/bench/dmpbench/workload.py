# SPDX-License-Identifier: MIT
"""Workloads for the pool and its peers, as struct workload in kernel/bench.h."""

import random
import struct
from array import array
from collections.abc import Iterable
from pathlib import Path

UNIT = 512
PAGE = 4096
CHURN_TIMED = 200_000
CHURN_DOUBLINGS = 7


def write(path: Path, peak: int, slots: int, filling: int, ageing: int,
          operations: "array[int]") -> None:
    # A buddy allocator can need several times the peak.
    region_size = 1 << (4 * peak).bit_length()
    timed = len(operations) // 2 - filling - ageing
    header = struct.pack("=Q4I", region_size, slots, filling, ageing, timed)
    path.write_bytes(header + operations.tobytes())


def write_trace(path: Path, lines: Iterable[str]) -> None:
    """From the events that devmempoolctl convert prints. Blocks left live are freed at the end."""
    operations = array("I")
    live: dict[str, tuple[int, int]] = {}
    unused: list[int] = []
    now = peak = 0
    for words in map(str.split, lines):
        if words[:1] == ["a"]:
            slot = unused.pop() if unused else len(live)
            units = max(1, -(-int(words[2]) // UNIT))
            live[words[1]] = slot, units
            operations.extend((slot, units))
            now += units * UNIT + PAGE
            peak = max(peak, now)
        elif words[:1] == ["f"]:
            slot, units = live.pop(words[1])
            unused.append(slot)
            operations.extend((slot, 0))
            now -= units * UNIT + PAGE
    for slot, _ in live.values():
        operations.extend((slot, 0))
    write(path, peak, len(live) + len(unused), 0, 0, operations)


def write_churn(path: Path, blocks: int) -> None:
    """Keep this many blocks live: free any one of them, and allocate one of 512 B to 64 KiB."""
    draw = random.Random(blocks).random
    operations = array("I")
    for slot in range(blocks):
        operations.extend((slot, int(2 ** (CHURN_DOUBLINGS * draw()))))
    peak = sum(operations[1::2]) * UNIT + blocks * PAGE
    for _ in range(blocks + CHURN_TIMED // 2):
        slot = int(blocks * draw())
        operations.extend((slot, 0, slot, int(2 ** (CHURN_DOUBLINGS * draw()))))
    write(path, peak, blocks, blocks, 2 * blocks, operations)
