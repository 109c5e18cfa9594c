# SPDX-License-Identifier: MIT
"""Run the calling program's unittest cases, with TAP for output."""

import sys
import unittest


def main():
    suite = unittest.defaultTestLoader.loadTestsFromModule(sys.modules["__main__"])
    cases = [case for group in suite for case in group]
    # What a finalizer raises is otherwise only printed.
    unraisable = []
    sys.unraisablehook = lambda what: unraisable.append((None, repr(what.exc_value)))
    print(f"1..{len(cases)}", flush=True)
    status = 0
    for number, case in enumerate(cases, 1):
        result = unittest.TestResult()
        case.run(result)
        problems = result.errors + result.failures + unraisable
        unraisable.clear()
        for where, text in problems:
            print(*(f"# {line}" for line in f"{where}\n{text}".splitlines()), sep="\n")
        status |= bool(problems)
        name = case.id().rpartition(".test_")[2].replace("_", " ")
        skip = "".join(f" # SKIP {why}" for _, why in result.skipped)
        print(f"{'not ' * bool(problems)}ok {number} {name}{skip}", flush=True)
    sys.exit(status)
