# SPDX-License-Identifier: MIT
"""Real workloads side by side, a client each: how tightly they pack, and their system calls."""

from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from statistics import mean

from . import crowd
from .host import OUTPUT, Command, Figures, in_guest
from .packing import fit
from .report import Report, Table, Target, number
from .traces import Trace, from_plain

FRCNN, GPT2, MINILM, RESNET = OWN = (
    "cpu-frcnn-infer-varres", "cpu-gpt2-decode-kv", "cpu-minilm-infer-varbatch",
    "cpu-resnet50-train")
OWN_MIXES = {
    "minilm, frcnn": (MINILM, FRCNN),
    "minilm, frcnn, resnet50": (MINILM, FRCNN, RESNET),
    "The four `cpu-*`": OWN,
    "2 minilm, 2 frcnn, gpt2": (MINILM, FRCNN, GPT2, MINILM, FRCNN),
    "The four, minilm, resnet50": (*OWN, MINILM, RESNET),
}
# The most events of one trace. A fit takes a dozen replays, so its traces are shorter.
FIT_EVENTS, CALLS_EVENTS = 12_000, 30_000
# Calls are counted in a region of so many times the sum of the clients' peaks.
ROOM = 1.5
CALLS_CLIENTS = range(3, 7)
MOST_CALLS = 0.02
MOST_POINTS = 5

Mixes = dict[str, list[Path]]


def choose(traces: Sequence[Trace]) -> dict[str, Sequence[str]]:
    """Each other trace runs with the next two below it in size: a far smaller would not show."""
    names = [trace.name for trace in sorted(traces, key=lambda trace: trace.peak)]
    triples = [names[max(index - 2, 0):][:3] for index, name in enumerate(names) if name not in OWN]
    return {**OWN_MIXES, **{", ".join(triple): triple for triple in triples}}


def cut(trace: Trace, events: int, second_copy: bool, folder: Path) -> Path:
    """A second copy is shorter. Clients end together, so the two drift out of phase."""
    with trace.path.open() as file:
        lines = list(islice(file, events))
    if second_copy:
        del lines[len(lines) * 5 // 7:]
    path = folder / f"{trace.name}-{len(lines)}.trace"
    path.write_text("".join(lines))
    return path


def write(traces: Sequence[Trace], events: int, folder: Path) -> Mixes:
    by_name = {trace.name: trace for trace in traces}
    return {mix: [cut(by_name[name], events, name in names[:index], folder)
                  for index, name in enumerate(names)] for mix, names in choose(traces).items()}


def for_fit(traces: Sequence[Trace], folder: Path) -> Mixes:
    return {**write(traces, FIT_EVENTS, folder), "4 minilm, 4 frcnn": crowd.write(folder)}


def for_calls(traces: Sequence[Trace], folder: Path) -> Mixes:
    return {mix: paths for mix, paths in write(traces, CALLS_EVENTS, folder).items()
            if len(paths) in CALLS_CLIENTS}


def replay_in_room(paths: Sequence[Path]) -> Command:
    """Two passes, in a region that is made for them. Prints the replay's JSON."""
    size = int(ROOM * sum(from_plain(path).peak for path in paths))
    script = (f"devmempoolctl create mix --backing device --size {size} >/dev/null;"
              'devmempoolctl replay --json --region mix --repeat 2 "$@";'
              "devmempoolctl destroy mix >/dev/null")
    return ["sh", "-ec", script, "sh", *paths]


def calls_per_event(replay: Figures) -> dict[str, float]:
    warm = replay["warm"]
    return {"first": (replay["system_calls"] - warm["system_calls"]) / warm["events"],
            "second": warm["system_calls"] / warm["events"]}


def folder_for_traces() -> Path:
    folder = OUTPUT / "mixes"
    folder.mkdir(exist_ok=True)
    return folder


def measure(traces: Sequence[Trace]) -> Figures:
    packed, roomy = for_fit(traces, folder_for_traces()), for_calls(traces, folder_for_traces())
    one, several = fit(["--one-client"], packed), fit([], packed)
    replays = in_guest(["--kernel", "bench", "--insmod", "backing=none"],
                       [*map(replay_in_room, roomy.values())])
    return {"fit": {mix: {"clients": len(paths), "one": one[mix]["tightest_fit"],
                          "several": several[mix]["tightest_fit"]}
                    for mix, paths in packed.items()},
            "calls": {mix: {"clients": len(paths), **calls_per_event(replay)}
                      for (mix, paths), replay in zip(roomy.items(), replays, strict=True)}}


def report(figures: Figures) -> Report:
    fits, calls = figures["fit"], figures["calls"]
    one, several = (mean(row[way] for row in fits.values()) for way in ("one", "several"))
    return Report(
        tables=[
            Table("fit-mixes", "Tightest fit of several traces at once, in percent",
                  ("Traces", "Clients", "As one client", "As a client each"),
                  [*((mix, str(row["clients"]), number(row["one"], 1), number(row["several"], 1))
                     for mix, row in fits.items()),
                   ("Mean", "", number(one, 1), number(several, 1))]),
            Table("calls-mixes", f"System calls per event, in {ROOM} times the sum of the peaks",
                  ("Traces", "Clients", "First pass", "Second pass"),
                  [(mix, str(row["clients"]), number(row["first"], 4), number(row["second"], 4))
                   for mix, row in calls.items()]),
        ],
        targets=[
            Target("Drop in tightest fit with several clients, mean percentage points",
                   one - several, "at most", MOST_POINTS, 1),
            Target("System calls per event with 3 to 6 clients, worst mix and pass",
                   max(row[which] for row in calls.values() for which in ("first", "second")),
                   "at most", MOST_CALLS, 3),
        ])
