# SPDX-License-Identifier: MIT
"""The first touch of a block's pages, beside that of ordinary memory."""

from collections.abc import Sequence

from .host import Figures, in_guest
from .report import Report, Table, Target, number
from .traces import Trace

# The size of the block in touch/cost.c.
MIB = 128
MEMORIES = {"system": "`system`", "reserved": "`reserved`", "ordinary": "Ordinary memory"}
BACKINGS = ("system", "reserved")
WAYS = {"forwards": "Forwards", "backwards": "Backwards", "random": "At random",
        "prefault": "Prefault"}


def measure(traces: Sequence[Trace]) -> Figures:
    """On a stock kernel, since the small one has no huge pages."""
    results = in_guest(
        ["--kernel", "6.12", "--icount", "--append", "memmap=136M$0x20000000",
         "--insmod", "size=132M min_segment=132M"],
        [["sh", "-c", "devmempoolctl create r --backing reserved --base 0x20000000 -s 132M >&2"],
         ["touch_cost", "/dev/devmempool"], ["touch_cost", "/dev/devmempool-r"], ["touch_cost"]])
    return dict(zip(MEMORIES, results, strict=True))


def report(figures: Figures) -> Report:
    def against_forwards(*ways: str) -> float:
        return max(float(figures[memory][way]["instructions"])
                   / float(figures[memory]["forwards"]["instructions"])
                   for memory in BACKINGS for way in ways)

    return Report(
        tables=[Table("touch", f"The first touch of {MIB} MiB, for each MiB",
                      ("Memory", *WAYS.values()),
                      [(f"{title}: {what}",
                        *(number(figures[memory][way][what], decimals) for way in WAYS))
                       for what, decimals in (("instructions", 0), ("faults", 1))
                       for memory, title in MEMORIES.items()])],
        targets=[
            Target("Instructions to touch backwards or at random, divided by those forwards",
                   against_forwards("backwards", "random"), "at most", 2, 2),
            Target("Instructions to prefault, divided by those to touch",
                   against_forwards("prefault"), "at most", 1, 2),
            Target(f"Faults to touch a `reserved` block of {MIB} MiB",
                   max(figures["reserved"][way]["faults"] for way in WAYS) * MIB, "at most", 70),
        ])
