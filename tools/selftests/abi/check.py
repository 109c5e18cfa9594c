# SPDX-License-Identifier: MIT
"""Compare the headers and the shared library with the record of the ABI, and print TAP."""

import argparse
import sys
from pathlib import Path

import record
from facts import header_facts, symbol_facts

HERE = Path(__file__).resolve().parent
MODULE_HEADER = HERE.parents[2] / "uapi/linux/devmempool.h"
LIBRARY_HEADER = HERE.parents[2] / "tools/lib/devmempool.h"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", type=Path, help="libdevmempool.so")
    parser.add_argument("--update", action="store_true",
                        help="record additions, unless something is broken")
    args = parser.parse_args()

    module_64, module_32 = (header_facts(MODULE_HEADER, bits) for bits in (64, 32))
    parts = {
        "module": module_64,
        "library-64": header_facts(LIBRARY_HEADER, 64),
        "library-32": header_facts(LIBRARY_HEADER, 32),
        "symbols": symbol_facts(args.library),
    }
    recorded = {name: record.read(HERE / f"{name}.abi") for name in parts}
    results = {f"{name}.abi still holds": record.breaks(recorded[name], facts)
               for name, facts in parts.items()}
    results["the module's ABI is the same for 32-bit programs"] = [
        f"{key} is {value} in 64 bits, and {module_32.get(key)} in 32"
        for key, value in module_64.items() if module_32.get(key) != value]

    print(f"1..{len(results)}")
    for number, (name, problems) in enumerate(results.items(), 1):
        for problem in problems:
            print(f"# {problem}")
        print("not ok" if problems else "ok", number, name)
    if any(results.values()):
        return 1
    for name, facts in parts.items():
        if args.update:
            record.write(HERE / f"{name}.abi", facts)
        elif added := len(facts.items() - recorded[name].items()):
            print(f"# {name}.abi lacks {added} new facts: run `make abi-record` before a release")
    return 0


if __name__ == "__main__":
    sys.exit(main())
