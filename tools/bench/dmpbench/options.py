# SPDX-License-Identifier: MIT
"""Instructions for a block with each usual option, and for an arena's item."""

from collections.abc import Sequence

from .host import REPO, Command, Figures, call, in_guest
from .library import ICOUNT
from .report import Report, Table, Target, number, size
from .traces import Trace

PROGRAM = "build/bench/option_cost"
SIZES = (4 << 10, 4 << 20)
ROUNDS = 2000
# The ways of library/options.c: each one's title, and the way that it is compared with.
OPTIONS = {
    "label": ("A label", "plain"),
    "page_aligned": ("Aligned to 4 KiB", "plain"),
    "huge_aligned": ("Aligned to 2 MiB", "plain"),
    "session": ("A session", "plain"),
    "exportable": ("`DMP_EXPORTABLE`", "plain"),
    "device_only": ("`DMP_DEVICE_ONLY`", "plain"),
    "device_only_lagging": ("The same, freed in flight", "lagging"),
    "windowed": ("Windowed", "plain"),
    "ref": ("`dmp_ref()`, and a second free", "plain"),
    "use": ("`dmp_use()`", "plain"),
    "other_stream": ("Freed on another stream", "plain"),
    "unordered": ("On an unordered stream, with a point", "ordered"),
    "lookup": ("After a `dmp_lookup()` inside a block", "plain"),
}
BASES = {"plain": "Plain", "lagging": "Plain, freed in flight", "ordered": "Plain, with a point"}
ITEM_SIZE = 512
ITEMS = (16, 10_000)


def command(block: int, rounds: int, *ways: str) -> Command:
    return [REPO / PROGRAM, str(block), str(rounds), *ways]


def measure(traces: Sequence[Trace]) -> Figures:
    call(["make", "-s", PROGRAM])
    results = iter(in_guest(ICOUNT, [
        *(command(block, ROUNDS, *BASES, *OPTIONS) for block in SIZES),
        *(command(block, min(ROUNDS, (160 << 20) // block), "zero", "memset") for block in SIZES),
        *(command(count * ITEM_SIZE, 40_000 // count, "arena", "bump") for count in ITEMS)]))
    blocks = {str(block): next(results) for block in SIZES}
    return {"blocks": {block: row | next(results) for block, row in blocks.items()},
            "items": {str(count): next(results) for count in ITEMS}}


def report(figures: Figures) -> Report:
    blocks, items = figures["blocks"].values(), figures["items"]

    def ratio(row: Figures, way: str) -> float:
        if way == "zero":
            memset = row["memset"]["ns"] - row["plain"]["ns"]
            return float((row["zero"]["ns"] - memset) / row["plain"]["ns"])
        return float(row[way]["ns"] / row[OPTIONS[way][1]]["ns"])

    def cells(way: str, compared: bool) -> list[str]:
        return [cell for row in blocks for cell in (
            number(row[way]["ns"]), number(ratio(row, way), 2) if compared else "",
            number(row[way]["calls"], 3))]

    titles = {way: title for way, (title, _) in OPTIONS.items()}
    titles["zero"] = "`DMP_ZERO`; the ratio leaves out a `memset()`"
    per_item = {count: row["arena"]["ns"] / row["bump"]["ns"] for count, row in items.items()}
    return Report(
        tables=[
            Table("options", "Instructions and system calls to allocate and free a block",
                  ("Block", *(heading for block in SIZES
                              for heading in (size(block), "Times plain", "Calls"))),
                  [*((title, *cells(way, False)) for way, title in BASES.items()),
                   *((title, *cells(way, True)) for way, title in titles.items())]),
            Table("arena", f"Instructions for an arena's item of {size(ITEM_SIZE)}",
                  ("Items to a release", "Arena", "Bump pointer and `memset()`", "Ratio", "Calls"),
                  [(number(int(count)),
                    *(number(row[way]["ns"] / int(count)) for way in ("arena", "bump")),
                    number(per_item[count], 2), number(row["arena"]["calls"] / int(count), 3))
                   for count, row in items.items()]),
        ],
        targets=[
            Target("Instructions with the dearest option, divided by a plain block's",
                   max(ratio(row, way) for row in blocks for way in OPTIONS), "at most", 2, 2),
            Target("Instructions with `DMP_ZERO`, less a `memset()`, divided by a plain block's",
                   max(ratio(row, "zero") for row in blocks), "at most", 2, 2),
            Target("System calls for a block with any option",
                   max(row[way]["calls"] for row in blocks for way in titles), "at most", 0, 4),
            Target("Instructions for an arena's item, divided by a bump pointer and `memset()`",
                   max(per_item.values()), "at most", 3, 2),
        ])
