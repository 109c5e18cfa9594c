# SPDX-License-Identifier: MIT
"""TAP for every test that is written in Python."""

import sys
import unittest


def run(cases):
    """Run a list of pairs of a name and a unittest case, and exit."""
    # What a finalizer raises is otherwise only printed.
    unraisable = []
    sys.unraisablehook = lambda what: unraisable.append((None, repr(what.exc_value)))
    print(f"1..{len(cases)}", flush=True)
    status = 0
    for number, (name, case) in enumerate(cases, 1):
        result = unittest.TestResult()
        case.run(result)
        problems = result.errors + result.failures + unraisable
        unraisable.clear()
        for where, text in problems:
            print(*(f"# {line}" for line in f"{where}\n{text}".splitlines()), sep="\n")
        status |= bool(problems)
        skip = "".join(f" # SKIP {why}" for _, why in result.skipped)
        print(f"{'not ' * bool(problems)}ok {number} {name}{skip}", flush=True)
    sys.exit(status)


def main():
    """Run the calling program's unittest cases."""
    suite = unittest.defaultTestLoader.loadTestsFromModule(sys.modules["__main__"])
    run([(case.id().rpartition(".test_")[2].replace("_", " "), case)
         for group in suite for case in group])
