# SPDX-License-Identifier: MIT
"""What a block costs on a region that is not coherent, in an arm64 guest."""

from collections.abc import Sequence

from .host import REPO, Failure, Figures, call, in_guest
from .library import COLUMNS, average, calls, scaled
from .report import Report, Table, Target, number
from .traces import Trace

GUEST = ["--kernel", "arm64", "--icount", "--insmod", "backing=none",
         "--dt-overlay", "tools/bench/library/noncoherent.dts"]
TRACE_COST, OPTION_COST = "build/arm64/bench/trace_cost", "build/arm64/bench/option_cost"
# Cache maintenance needs real memory, so sizes are divided until a trace's peak is this.
PEAK = 8 << 20
TRACE_WAYS = ("plain", "no_lease")
# 1080p in NV12.
FRAME = 1920 * 1080 * 3 // 2
FRAMES = 200
FRAME_WAYS = {"plain": "A frame", "device_only": "A frame with `DMP_DEVICE_ONLY`",
              "unmapped": "A frame with `DMP_OPEN_NO_MAP`"}


def measure(traces: Sequence[Trace]) -> Figures:
    call([REPO / "tools/vm/need", "test-tools", "arm64"])
    call([REPO / "tools/vm/run", *GUEST[:2], "--make", f"{TRACE_COST} {OPTION_COST}",
          "--no-insmod", "--", "true"])
    frames, *rows = results = in_guest(GUEST, [
        [REPO / OPTION_COST, str(FRAME), str(FRAMES), *FRAME_WAYS],
        *(scaled(REPO / TRACE_COST, trace, PEAK, TRACE_WAYS) for trace in traces)])
    if any(result["coherent"] for result in results):
        raise Failure("the arm64 guest's region is coherent")
    return {"frames": frames,
            "traces": {trace.name: row for trace, row in zip(traces, rows, strict=True)}}


def report(figures: Figures) -> Report:
    frames, rows = figures["frames"], figures["traces"]
    return Report(
        tables=[Table(
            "noncoherent", "To allocate and free a block on a region that is not coherent",
            ("Block", "Instructions", "System calls"),
            [*((f"Of a trace: {COLUMNS[way]}", number(average(rows, way)),
                number(2 * calls(rows, way), 3)) for way in TRACE_WAYS),
             *((title, number(frames[way]["ns"]), number(frames[way]["calls"], 3))
               for way, title in FRAME_WAYS.items())])],
        # The CPU may write a device-only block that has a pointer, once its work is complete.
        targets=[
            Target("Not coherent: instructions for a frame that the CPU cannot have dirtied",
                   frames["unmapped"]["ns"], "under", 10_000),
            Target("Not coherent: system calls for such a frame",
                   frames["unmapped"]["calls"], "at most", 0, 3),
        ])
