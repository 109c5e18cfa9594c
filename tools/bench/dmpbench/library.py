# SPDX-License-Identifier: MIT
"""Instructions for a block of a real trace through the shared library, beside VMA's."""

import os
import shutil
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import geometric_mean, mean

from .host import OUTPUT, REPO, Command, Figures, call, in_guest
from .packing import fit
from .report import Report, Table, Target, number
from .traces import Trace

ICOUNT = ["--kernel", "bench", "--icount", "--insmod", "backing=none"]
ROOM, TIGHT_ROOM = 2, 1.2
# Pointers need real memory, so sizes are divided until the peak is this.
MAPPED_PEAK = 64 << 20
COLUMNS = {"plain": "devmempool", "vma": "VMA", "lagging": "Freed in flight",
           "pointers": "By pointer", "tight": "Tight region", "no_lease": "No lease",
           "ioctls": "Plain ioctls"}


def find_vma() -> Path | None:
    """The folder that $VMA names; or else conda-forge's headers, if micromamba is there."""
    if "VMA" in os.environ:
        return Path(os.environ["VMA"]).resolve() if os.environ["VMA"] else None
    folder = OUTPUT / "vma"
    if not (folder / "include/vma").exists() and shutil.which("micromamba"):
        call(["micromamba", "create", "-qy", "-p", folder, "--override-channels", "-c",
              "conda-forge", "vulkan-memory-allocator", "vulkan-headers"])
    return folder if (folder / "include/vma").exists() else None


def build(name: str) -> tuple[Path, list[str]]:
    """A program that plays traces, and the peers that it has."""
    vma = find_vma()
    if not vma:
        print("  SKIP    VMA: install micromamba, or set VMA to its prefix", file=sys.stderr)
    program = f"build/bench/{name}" + ("_vma" if vma else "")
    call(["make", "-s", program, f"VMA={vma}"])
    return REPO / program, ["vma"] if vma else []


def in_twice_the_peak(program: Path, trace: Trace, ways: Sequence[str]) -> Command:
    return [program, trace.path, "1", "device", *(f"{way}:{ROOM * trace.peak}" for way in ways)]


def scaled(program: Path, trace: Trace, peak: int, ways: Sequence[str]) -> Command:
    """Rounding to the unit adds to a scaled trace, so its region is four times the peak."""
    return [program, trace.path, str(-(-trace.peak // peak)), "system",
            *(f"{way}:{4 * peak}" for way in ways)]


def measure(traces: Sequence[Trace]) -> Figures:
    program, peers = build("trace_cost")

    def run(options: Command, commands: Sequence[Command]) -> Figures:
        return dict(zip((t.name for t in traces), in_guest(options, commands), strict=True))

    def tight_and_mapped() -> tuple[Figures, Figures]:
        fits = fit([], {trace.name: [trace.path] for trace in traces})
        return (run(ICOUNT, [[*in_twice_the_peak(program, t, []),
                              f"tight:{int(TIGHT_ROOM * fits[t.name]['smallest_region'])}"]
                             for t in traces]),
                run(ICOUNT, [scaled(program, t, MAPPED_PEAK, ["pointers", *peers])
                             for t in traces]))

    ways = ["plain", "lagging", *peers, "no_lease", "ioctls"]
    with ThreadPoolExecutor(2) as guests:
        others = guests.submit(tight_and_mapped)
        roomy = run(ICOUNT, [in_twice_the_peak(program, t, ways) for t in traces])
    tight, mapped = others.result()
    return {
        "instructions": {name: mapped[name] | tight[name] | row for name, row in roomy.items()},
        "mapped": mapped,
    }


def average(rows: Figures, way: str) -> float | None:
    if any(way not in row for row in rows.values()):
        return None
    return geometric_mean(row[way]["ns"] for row in rows.values())


def calls(rows: Figures, way: str) -> float:
    """The plain mean, since one trace with none would make a geometric one 0."""
    return float(mean(row[way]["calls"] for row in rows.values()))


def report(figures: Figures) -> Report:
    rows = figures["instructions"]
    cost = {way: average(rows, way) for way in COLUMNS}
    targets = [
        Target("System calls per event", calls(rows, "plain"), "at most", 0.01, 4),
        Target("Instructions for a block in a tight region", cost["tight"], "at most", 1500),
        Target("Instructions for a block with no lease", cost["no_lease"], "at most", 2100),
        Target("Instructions for a block by plain ioctls", cost["ioctls"], "at most", 3050),
    ]
    for what, ours, peer, bound in (
            ("a block of a trace", cost["plain"], cost["vma"], 1),
            ("one that is freed in flight", cost["lagging"], cost["vma"], 1.4),
            ("one by pointer", cost["pointers"], average(figures["mapped"], "vma"), 1.4)):
        if ours and peer:
            targets.append(Target(f"Instructions for {what}, divided by VMA's", ours / peer,
                                  "at most", bound, 2))
    return Report(
        tables=[
            Table("traces", "Instructions to allocate and free a block of a trace",
                  ("Trace", *COLUMNS.values()), [
                      *([name, *(number(row.get(way, {}).get("ns")) for way in COLUMNS)]
                        for name, row in rows.items()),
                      ["Geometric mean", *(number(cost[way]) or "skipped" for way in COLUMNS)],
                      ["System calls per event",
                       *(number(calls(rows, way), 4) if cost[way] else "" for way in COLUMNS)]]),
        ],
        targets=targets,
        headlines=[
            ("Instructions to allocate and free a block", number(cost["plain"]),
             f"VMA: {number(cost['vma']) or 'skipped'}"),
            ("System calls per event", number(calls(rows, "plain"), 4), ""),
        ])
