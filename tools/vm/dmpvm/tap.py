# SPDX-License-Identifier: MIT
"""Count the results in a test's output."""

import re
from dataclasses import dataclass, field

RESULT = re.compile(r"(not )?ok\b *\d* *(?:- )?(.*)")
PLAN = re.compile(r"1\.\.(\d+)(.*)")
SKIP = re.compile(r"# *SKIP", re.IGNORECASE)


@dataclass
class Tally:
    passed: int = 0
    failed: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)

    def add(self, other: "Tally", label: str) -> None:
        self.passed += other.passed
        self.failed += [f"{label}: {name}" for name in other.failed]
        self.skipped += [f"{label}: {name}" for name in other.skipped]

    def __str__(self) -> str:
        skipped = f", {len(self.skipped)} skipped" if self.skipped else ""
        return f"{self.passed} passed, {len(self.failed)} failed{skipped}"


def count(output: str, trouble: str | None) -> Tally:
    """Count unindented results. trouble says how the test ended, if not with status 0.

    The output may be that of several programs, each with a plan.
    """
    tally = Tally()
    planned = seen = 0
    for line in output.splitlines():
        if plan := PLAN.match(line):
            planned += int(plan[1])
            if not int(plan[1]) and SKIP.search(plan[2]):
                tally.skipped.append(plan[2].strip())
        elif result := RESULT.match(line):
            seen += 1
            if result[1]:
                tally.failed.append(result[2])
            elif SKIP.search(result[2]):
                tally.skipped.append(result[2])
            else:
                tally.passed += 1
        elif line.startswith("Bail out!"):
            tally.failed.append(line)

    if trouble and not tally.failed:
        tally.failed.append(trouble)
    elif planned != seen:
        tally.failed.append(f"planned {planned} results and gave {seen}"
                            + f" ({trouble})" * bool(trouble))
    elif not seen and not tally.skipped and not tally.failed:
        tally.failed.append("gave no results")
    return tally
