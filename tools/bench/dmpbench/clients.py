# SPDX-License-Identifier: MIT
"""What a block costs when several clients churn in one region, and touch their memory."""

from collections.abc import Sequence
from itertools import product

from .host import Command, Figures, in_guest
from .report import Report, Table, Target, number
from .traces import Trace

CLIENTS = (1, 2, 3, 8, 16)
CROWDS = CLIENTS[2:]
PERCENTS = (40, 70, 90)
BLOCKS = 30_000
REGION = "size=256M min_segment=256M"


def churn(clients: int, percent: int, blocks: int = BLOCKS) -> Command:
    return ["clients_cost", str(clients), str(percent), str(blocks)]


def measure(traces: Sequence[Trace]) -> Figures:
    results = iter(in_guest(["--kernel", "bench", "--icount", "--insmod", REGION],
                            [churn(*case) for case in product(CLIENTS, PERCENTS)]))
    return {str(clients): {str(percent): next(results) for percent in PERCENTS}
            for clients in CLIENTS}


def report(figures: Figures) -> Report:
    def figure(clients: int, percent: int, name: str = "instructions") -> float:
        return float(figures[str(clients)][str(percent)][name])

    columns = (("instructions", "", 0), ("calls", "Calls, ", 3), ("failures", "Failures, ", 0))
    return Report(
        tables=[Table(
            "clients", "Instructions and system calls for a block, and failures in "
            f"{2 * BLOCKS:,}, by how full the region is",
            ("Clients", *(f"{title}{percent}%" for _, title, _ in columns for percent in PERCENTS)),
            [(str(clients), *(number(figure(clients, percent, name), decimals)
                              for name, _, decimals in columns for percent in PERCENTS))
             for clients in CLIENTS])],
        targets=[
            Target("Instructions with 3 clients at 40% full, divided by those with 2",
                   figure(3, 40) / figure(2, 40), "at most", 1.1, 2),
            Target("Instructions with 3 to 16 clients up to 90% full, divided by those with 2",
                   max(figure(clients, percent) / figure(2, percent)
                       for clients, percent in product(CROWDS, PERCENTS)), "at most", 2, 2),
            Target("Requests that fail with 1 to 16 clients, up to 90% full",
                   sum(figure(*case, "failures") for case in product(CLIENTS, PERCENTS)),
                   "at most", 0),
        ],
        headlines=[("Instructions for a touched block, 8 clients, "
                    f"{' / '.join(map(str, PERCENTS))}% full",
                    " / ".join(number(figure(8, percent)) for percent in PERCENTS), "")])
