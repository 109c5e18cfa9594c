# SPDX-License-Identifier: MIT
"""Instructions and kernel memory through the library and the module, beside the dma-buf heaps."""

from collections.abc import Sequence

from .host import Figures, in_guest
from .report import Panel, Report, Table, Target, number, size, worst
from .traces import Trace

HEAPS = {"system_heap_ns": "System heap", "cma_heap_ns": "CMA heap"}


def measure(traces: Sequence[Trace]) -> Figures:
    """With --icount, each of the guest's nanoseconds is one instruction."""
    options = ["--kernel", "bench", "--icount", "--mem", "3G", "--append", "cma=64M",
               "--insmod", "size=1280M min_segment=1G"]
    return in_guest(options, [["devmempoolctl", "bench", "--json"]])[0]


def by_size(name: str, title: str, rows: list[Figures], columns: dict[str, str]) -> Table:
    return Table(name, title, ("Size", *columns.values()),
                 [(size(row["size"]), *(number(row[key]) for key in columns)) for row in rows])


def report(figures: Figures) -> Report:
    warm, zeroed, scale = figures["warm"], figures["zeroed"], figures["scale"]
    batch = {row["size"]: row["ns"] for row in figures["batch"]}
    most = worst([row["ns"] for row in warm])
    shares = [row["ns"] and row[heap] and row["ns"] / row[heap] for row in zeroed for heap in HEAPS]
    series = {"ns": "devmempool", **HEAPS}
    return Report(
        tables=[
            by_size("warm", "Instructions to allocate and free one block (an empty ioctl takes "
                    f"{number(figures['empty_ioctl_ns'])})",
                    [{**row, "batch_ns": batch.get(row["size"])} for row in warm],
                    {"ns": "devmempool", "batch_ns": "In batches of 64",
                     "with_point_ns": "With a point", "plain_ioctls_ns": "By plain ioctls",
                     **HEAPS}),
            by_size("zeroed", "Instructions to allocate a zeroed block, write to each page "
                    "and free it", zeroed, series),
            Table("threads", "Cost of a block when each thread has its own stream",
                  ("Threads", "Instructions per block", "Times the region's lock was taken"),
                  [[number(row[key]) for key in ("threads", "ns", "l2_misses")]
                   for row in figures["threads"]]),
            Table("scale", "Instructions to free a random block and allocate another",
                  ("Live blocks", "Mean", "99.9th percentile"),
                  [[number(row[key]) for key in ("blocks", "ns", "tail_ns")] for row in scale]),
            Table("memory", "Kernel memory", ("For each", "Size"),
                  [("Live block", f"{number(figures['kernel_bytes_per_block'])} B"),
                   ("Idle region of 1 TiB",
                    f"{number(figures['kernel_bytes_per_region'] / 1024)} KiB")]),
        ],
        targets=[
            Target("Instructions to allocate and free, 512 B to 1 GiB", most, "at most", 1200),
            Target("Instructions for the slowest size, divided by the fastest",
                   most and most / min(row["ns"] for row in warm), "at most", 1.1, 2),
            Target("Instructions per block in batches of 64", worst([*batch.values()]),
                   "at most", 400),
            Target("Instructions for a zeroed block, divided by a heap's", worst(shares),
                   "under", 1, 2),
            Target("Instructions with 1,000,000 live blocks, divided by those with 1,000",
                   scale[-1]["ns"] / scale[0]["ns"], "at most", 3, 2),
            Target("Kernel memory per live block, bytes", figures["kernel_bytes_per_block"],
                   "at most", 160),
            Target("Kernel memory per idle region of 1 TiB, KiB",
                   figures["kernel_bytes_per_region"] / 1024, "under", 1024),
            Target("Threads on separate streams: times the region's lock was taken",
                   sum(row["l2_misses"] for row in figures["threads"]), "at most", 0),
        ],
        panels=[Panel("Instructions to allocate and free (fewer is better)", {
            size(row["size"]): {label: row[key] for key, label in series.items()} for row in warm
        }, logarithmic=True)])
