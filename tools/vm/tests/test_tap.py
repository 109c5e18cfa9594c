# SPDX-License-Identifier: MIT
"""No way of going wrong may count as a pass."""

import sys
import unittest
from pathlib import Path

TOOLS = Path(__file__).resolve().parents[2]
sys.path[:0] = [str(TOOLS / "vm"), str(TOOLS / "python/tests")]

import tap  # noqa: E402
from dmpvm.tap import count  # noqa: E402

CASES = [
    ("passes", "1..2\nok 1 a\nok 2 b", None, (2, 0, 0)),
    ("a failure", "1..2\nok 1 a\nnot ok 2 b", "status 1", (1, 1, 0)),
    ("a skip", "1..1\nok 1 a # SKIP why", None, (0, 0, 1)),
    ("all skipped", "1..0 # SKIP why", None, (0, 0, 1)),
    ("two programs", "1..1\nok 1 a\nok 1 b\n1..1", None, (2, 0, 0)),
    ("nested results", "1..1\n  ok 1 inner\n# ok 1 comment\nok 1 a", None, (1, 0, 0)),
    ("a bad status", "1..1\nok 1 a", "status 1", (1, 1, 0)),
    ("too few results", "1..2\nok 1 a", None, (1, 1, 0)),
    ("no plan", "ok 1 a", None, (1, 1, 0)),
    ("no results", "okay", None, (0, 1, 0)),
    ("bailing out", "1..1\nok 1 a\nBail out!", None, (1, 1, 0)),
]


def counts(output, trouble, expected):
    tally = count(output, trouble)
    assert (tally.passed, len(tally.failed), len(tally.skipped)) == expected, tally


tap.run([(name, unittest.FunctionTestCase(lambda case=case: counts(*case)))
         for name, *case in CASES])
