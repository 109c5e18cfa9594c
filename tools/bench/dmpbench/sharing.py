# SPDX-License-Identifier: MIT
"""The cache lines that two threads share, as a QEMU plugin sees them."""

import json
from collections.abc import Sequence

from .host import OUTPUT, Failure, Figures, in_guest
from .report import Report, Table, Target, number
from .traces import Trace


def measure(traces: Sequence[Trace]) -> Figures:
    """On a stock kernel, since spinlocks vanish from one that is built for a single CPU."""
    results = OUTPUT / "sharing.jsonl"
    # Relative, because a comma or a space in the path would split the argument.
    plugin = "-plugin build/bench/sharing.so,out=build/bench/sharing.jsonl"
    # By the host's clock, the watched guest is so slow that timer interrupts come at every step.
    in_guest(["--kernel", "6.12", "--smp", "2", "--icount", "--qemu", plugin],
             [["sharing_threads"]])
    leased, separate, common = map(json.loads, results.read_text().splitlines())
    if not common["shared_by"] or not separate["module_accesses"]:
        raise Failure("the plugin did not see the module, or the sharing on a single stream")
    return {"leased_streams": leased, "separate_streams": separate, "one_stream": common}


def report(figures: Figures) -> Report:
    apart = {"A stream each": figures["leased_streams"],
             "A stream each, no lease": figures["separate_streams"]}
    ways = {**apart, "One stream, no lease": figures["one_stream"]}
    return Report(
        tables=[Table("sharing", "Cache lines that two threads use to allocate and free",
                      ("The threads have", "Written by a thread", "Also used by the other"),
                      [(way, number(result["lines_written"]), number(len(result["shared_by"])))
                       for way, result in ways.items()])],
        targets=[Target("Threads on separate streams: cache lines shared and written",
                        sum(len(result["shared_by"]) for result in apart.values()), "at most", 0)])
