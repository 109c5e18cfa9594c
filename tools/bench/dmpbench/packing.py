# SPDX-License-Identifier: MIT
"""Tightest fit: a trace's peak live bytes over the smallest region that serves it."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import geometric_mean

from .allocators import OURS, PEERS, run_workloads, workload_of
from .host import Figures, in_guest
from .report import Panel, Report, Table, Target, number
from .traces import Trace

# How tightly anything can pack depends on the traces, so the fixed target is for these ten.
REFERENCE_TRACES = {
    "cpu-frcnn-infer-varres", "cpu-gpt2-decode-kv", "cpu-minilm-infer-varbatch",
    "cpu-resnet50-train", "gpu-ddp-train-v100", "gpu-lm-train-ctx1024", "static-iopddl-s",
    "static-iopddl-y", "static-somas-pangu2.6b", "static-somas-resnet50",
}
REFERENCE_FIT = 94


def fit(options: Sequence[str], works: dict[str, list[Path]]) -> Figures:
    """By bisection for one pass, as the other allocators are measured."""
    results = in_guest(["--kernel", "bench", "--insmod", "backing=none"],
                       [["devmempoolctl", "fit", "--quick", "--json", *options, *paths]
                        for paths in works.values()])
    return dict(zip(works, results, strict=True))


def fit_peers(traces: Sequence[Trace]) -> Figures:
    results = run_workloads("fit", [*map(workload_of, traces)])
    return {trace.name: {peer: 100 * trace.peak / result[peer] for peer in PEERS}
            for trace, result in zip(traces, results, strict=True)}


def measure(traces: Sequence[Trace]) -> Figures:
    singles = {trace.name: [trace.path] for trace in traces}
    # Nothing is timed, so the guests may run side by side.
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as guests:
        jobs = {
            "peers": guests.submit(fit_peers, traces),
            "eight_streams": guests.submit(fit, ["--streams", "8"], singles),
            "plain": guests.submit(fit, [], singles),
            "scattered": guests.submit(fit, ["--scatter"], singles),
        }
    return {name: job.result() for name, job in jobs.items()}


def with_means(columns: Sequence[dict[str, float]]) -> list[list[str]]:
    return [*([name, *(number(column[name], 1) for column in columns)] for name in columns[0]),
            ["Geometric mean", *(number(geometric_mean(c.values()), 1) for c in columns)]]


def report(figures: Figures) -> Report:
    fits = {way: {name: result["tightest_fit"] for name, result in results.items()}
            for way, results in figures.items() if way != "peers"}
    fits |= {peer: {name: result[peer] for name, result in figures["peers"].items()}
             for peer in PEERS}
    mean = {way: geometric_mean(values.values()) for way, values in fits.items()}
    plain = fits["plain"]
    tightest = max(PEERS, key=mean.__getitem__)
    targets = [
        Target("Tightest fit, against the best other allocator, %", mean["plain"], "above",
               mean[tightest], 1),
        Target("Tightest fit with scattered blocks, %", mean["scattered"], "at least", 99, 2),
        Target("Drop in tightest fit with 8 streams, percentage points",
               mean["plain"] - mean["eight_streams"], "at most", 2, 1),
    ]
    if REFERENCE_TRACES.issubset(plain):
        targets.insert(0, Target("Tightest fit of the ten reference traces, %",
                                 geometric_mean(plain[name] for name in REFERENCE_TRACES),
                                 "at least", REFERENCE_FIT, 1))
    return Report(
        tables=[
            Table("fit", "Tightest fit, in percent", ("Trace", OURS, "With 8 streams", *PEERS),
                  with_means([fits[way] for way in ("plain", "eight_streams", *PEERS)])),
            Table("fit-scattered", "Tightest fit where blocks may be scattered",
                  ("Trace", "Fit, %", "Mean extents", "Most extents"),
                  [*((name, number(result["tightest_fit"], 2), number(result["extents_mean"], 3),
                      number(result["extents_max"]))
                     for name, result in figures["scattered"].items()),
                   ("Geometric mean", number(mean["scattered"], 2), "", "")]),
        ],
        targets=targets,
        panels=[Panel("Tightest fit, in percent (more is better)", {
            name: {OURS: plain[name], **figures["peers"][name]} for name in plain
        }, logarithmic=False)],
        headlines=[
            (f"Peak live bytes over the least region, {len(plain)} traces",
             f"{number(mean['plain'], 1)}%",
             f"`{tightest}`: {number(mean[tightest], 1)}%"),
            ("The same with scattered blocks", f"{number(mean['scattered'], 2)}%", ""),
        ])
