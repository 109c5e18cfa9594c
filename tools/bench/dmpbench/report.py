# SPDX-License-Identifier: MIT
"""What a part of the benchmark has to show, and its form as Markdown."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass, field

from .host import Failure

RELATIONS = {"at most": operator.le, "at least": operator.ge, "under": operator.lt,
             "above": operator.gt}


@dataclass(frozen=True)
class Table:
    name: str
    title: str
    headings: Sequence[str]
    rows: Sequence[Sequence[str]]

    def markdown(self) -> str:
        """Padded, so that it reads as well in a terminal."""
        widths = [max(3, *map(len, col)) for col in zip(self.headings, *self.rows, strict=True)]
        rule = ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])]
        return "".join(
            "| " + " | ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])])
            + " |\n" for row in (self.headings, rule, *self.rows))


@dataclass(frozen=True)
class Target:
    what: str
    measured: float | None
    relation: str
    bound: float
    decimals: int = 0

    @property
    def holds(self) -> bool:
        return self.measured is not None and RELATIONS[self.relation](self.measured, self.bound)


@dataclass(frozen=True)
class Panel:
    """One chart of the plot: for each row, a value of each series."""

    title: str
    rows: dict[str, dict[str, float | None]]
    logarithmic: bool


@dataclass
class Report:
    tables: list[Table] = field(default_factory=list)
    targets: list[Target] = field(default_factory=list)
    panels: list[Panel] = field(default_factory=list)
    # For the README: what, devmempool's figure, and a peer's.
    headlines: list[tuple[str, str, str]] = field(default_factory=list)

    def extend(self, other: "Report") -> None:
        self.tables += other.tables
        self.targets += other.targets
        self.panels += other.panels
        self.headlines += other.headlines


def number(value: float | None, decimals: int = 0) -> str:
    return "" if value is None else f"{value:,.{decimals}f}"


def size(count: int) -> str:
    step = min((count.bit_length() - 1) // 10, 4)
    return f"{count / 1024 ** step:.4g} {('B', 'KiB', 'MiB', 'GiB', 'TiB')[step]}"


def worst(values: Sequence[float | None]) -> float | None:
    """The largest; or None if any is missing, so that a gap cannot pass for a success."""
    known = [value for value in values if value is not None]
    return max(known) if len(known) == len(values) else None


def targets_table(targets: Sequence[Target]) -> Table:
    return Table("targets", "Targets", ("What", "Measured", "Target", "Holds"), [
        (target.what, number(target.measured, target.decimals) or "not measured",
         f"{target.relation} {number(target.bound, target.decimals)}",
         "yes" if target.holds else "NO") for target in targets])


def fill_in(page: str, name: str, text: str) -> str:
    """Replace what stands between <!-- figures: NAME --> and <!-- end -->."""
    before, opening, rest = page.partition(f"<!-- figures: {name} -->\n")
    _, closing, after = rest.partition("<!-- end -->")
    if not closing:
        raise Failure(f"the page has no place for the figures called {name}")
    return before + opening + text + closing + after
