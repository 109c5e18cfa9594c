# SPDX-License-Identifier: MIT
"""Memory that processes share: frames by grants, tensors in one dma-buf, and a model's file."""

from collections.abc import Sequence

from .host import Figures, in_guest
from .report import Report, Table, Target, number
from .traces import Trace

MODEL_MIB = 400
# The sizes in processes/cost.c.
FRAMES = {"small": "148 KiB", "1080p": "1080p"}


def measure(traces: Sequence[Trace]) -> Figures:
    return in_guest(["--kernel", "bench", "--icount", "--mem", "2G",
                     "--insmod", "size=560M min_segment=560M"],
                    [["truncate", "-s", "16M", "/run/disk"], ["mkfs.ext4", "-q", "/run/disk"],
                     ["losetup", "/dev/loop0", "/run/disk"],
                     ["mount", "-m", "/dev/loop0", "/run/ext4"],
                     ["truncate", "-s", f"{MODEL_MIB}M", "/run/ext4/model"],
                     ["processes_cost", "/run/ext4/model"], ["umount", "/run/ext4"]])[0]


def report(figures: Figures) -> Report:
    rows = [(f"{what}, {title}", figures[frame][name])
            for name, what in (("sharing", "Granting a frame to three consumers"),
                               ("grants", "The whole frame, with processes and messages"),
                               ("ring", "The same in a ring of the system heap"))
            for frame, title in FRAMES.items()]
    rows += [("A plain block", figures["plain"]),
             ("The same in a fixed pool", figures["fixed"]),
             ("The same once that has been exported", figures["tensor"]),
             (f"Loading {MODEL_MIB} MiB, for the first worker", figures["first"]),
             ("The same for each of 15 more", figures["later"]),
             ("The same a minute after the last free", figures["cached"])]
    return Report(
        tables=[Table("processes", "Instructions to share memory between processes",
                      ("What", "Instructions"), [(what, number(cost)) for what, cost in rows])],
        targets=[
            Target("Instructions to grant a frame to three consumers",
                   max(figures[frame]["sharing"] for frame in FRAMES), "at most", 12_000),
            Target("Instructions for a whole frame, divided by those in a ring of the system heap",
                   max(figures[frame]["grants"] / figures[frame]["ring"] for frame in FRAMES),
                   "at most", 1, 2),
            Target("Instructions for a block of an exported pool, divided by those with no export",
                   figures["tensor"] / figures["fixed"], "at most", 1.01, 2),
            Target("Copies of a model, or device addresses, for 16 workers",
                   max(figures["copies"], figures["addresses"]), "at most", 1),
            Target("Instructions for a later worker to load a model", figures["later"],
                   "at most", 100_000),
            Target("Instructions to load a model that is cached", figures["cached"],
                   "at most", 100_000),
        ])
