# SPDX-License-Identifier: MIT
"""Show which of the module's lines are run by KUnit and by the tests on the debug kernel."""

import argparse
import json
import shutil
import subprocess
from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

from . import test
from .host import BUILD, REPO, VM, Failure, call

COUNTS = BUILD / "coverage"
MODULE = (REPO / "drivers", REPO / "include")


def saved_lines() -> Iterator[tuple[Path, int, bool]]:
    """Each line of each source in each guest's counts, and whether it ran."""
    for guest in filter(Path.is_dir, COUNTS.glob("*")):
        for counts in guest.rglob("*.gcda"):
            # The kernel files the counts under the object's own path, where gcc left its notes.
            notes = counts.with_suffix(".gcno")
            if not notes.exists():
                shutil.copy("/" / notes.relative_to(guest), notes)
            report = json.loads(call("gcov", "--json-format", "--stdout", counts))
            for file in report["files"]:
                source = Path(report["current_working_directory"], file["file"]).resolve()
                for line in file["lines"]:
                    yield source, line["line_number"], line["count"] > 0


def missed_ranges(lines: dict[int, bool]) -> Iterator[tuple[int, int]]:
    for ran, numbers in groupby(sorted(lines), lines.__getitem__):
        if not ran:
            run = list(numbers)
            yield run[0], run[-1]


def report() -> None:
    files: dict[Path, dict[int, bool]] = defaultdict(dict)
    for source, number, ran in saved_lines():
        if any(source.is_relative_to(folder) for folder in MODULE):
            lines = files[source.relative_to(REPO)]
            lines[number] = ran or lines.get(number, False)
    if not files:
        raise Failure(f"no counts in {COUNTS}")

    def row(name: str, ran: list[bool], missed: str = "") -> None:
        print(f"{name:36} {sum(ran):5} {len(ran):5} {sum(ran) / len(ran):7.1%}  {missed}".rstrip())

    print(f"\n{'file':36} {'run':>5} {'lines':>5} {'':7}  not run")
    with (COUNTS / "not-run.txt").open("w") as listing:
        for path, lines in sorted(files.items()):
            row(str(path), list(lines.values()), " ".join(
                f"{first}" + f"-{last}" * (last != first) for first, last in missed_ranges(lines)))
            for number, text in enumerate((REPO / path).read_text().splitlines(), 1):
                if not lines.get(number, True):
                    print(f"{path}:{number}:{text}", file=listing)
    row("total", [ran for lines in files.values() for ran in lines.values()])
    print(f"The lines not run are in {listing.name}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME",
                        help="run only these tests, and add to the counts of earlier runs")
    parser.add_argument("--report", action="store_true", help="run nothing; show the saved counts")
    args = parser.parse_args()

    status = 0
    if not args.report:
        if not args.names and COUNTS.exists():
            shutil.rmtree(COUNTS)
        if not args.names or "kunit" in args.names:
            status |= subprocess.run([VM / "kunit", f"--coverage={COUNTS}"], check=False).returncode
        if args.names != ["kunit"]:
            status |= test.main(["--kernel=debug", "--tier=all", f"--coverage={COUNTS}",
                                 *args.names])
    report()
    return 1 if status else 0
