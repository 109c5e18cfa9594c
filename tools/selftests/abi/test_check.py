# SPDX-License-Identifier: MIT
"""Every kind of change that breaks a built program is caught, and additions are not."""

import sys
import tempfile
from pathlib import Path

import record
from facts import header_facts, output, symbol_facts

HEADER = """
#include <stddef.h>
#include <stdint.h>
#define DEVMEMPOOL_ABI_VERSION 1
#define DEVMEMPOOL_IOC_A (0xd700 + 1)
#define DEVMEMPOOL_NO_LIMIT (~0ULL)
#define DEVMEMPOOL_DEFAULT_REGION "default"
enum dmp_flags { DMP_ZERO = 1, };
struct devmempool_inner { uint32_t x; };
struct devmempool_a { uint32_t size; uint32_t flags; struct devmempool_inner in; uint32_t last; };
struct devmempool_ring_entry { uint64_t handle; };
struct dmp_b { size_t length; uint32_t reserved[2]; };
int dmp_f(struct dmp_b *b, int n);
"""

BREAKING = [
    ("another ioctl number", "0xd700 + 1", "0xd700 + 2"),
    ("a 64-bit constant cut short", "~0ULL", "~0U"),
    ("another string", '"default"', '"first"'),
    ("another flag value", "DMP_ZERO = 1", "DMP_ZERO = 2"),
    ("a lower version", "VERSION 1", "VERSION 0"),
    ("fields swapped", "uint32_t size; uint32_t flags;", "uint32_t flags; uint32_t size;"),
    ("a field removed", " uint32_t last;", ""),
    ("a field's sign changed", "uint32_t last", "int32_t last"),
    ("an inner struct grown", "uint32_t x;", "uint32_t x, y;"),
    ("the ring's entry grown", "uint64_t handle;", "uint64_t handle, more;"),
    ("a library struct grown", "reserved[2]", "reserved[4]"),
    ("a change that only 32 bits see", "size_t length", "uint64_t length"),
    ("a parameter widened", "int n", "int64_t n"),
    ("a function removed", "int dmp_f(struct dmp_b *b, int n);", ""),
]
HARMLESS = [
    ("a new ioctl", "enum dmp", "#define DEVMEMPOOL_IOC_B 0xd702\nenum dmp"),
    ("a new flag", "DMP_ZERO = 1,", "DMP_ZERO = 1, DMP_NEW = 2"),
    ("a higher version", "VERSION 1", "VERSION 2"),
    ("an ioctl's struct grown", "uint32_t last;", "uint32_t last, more;"),
    ("a reserved field put to use", "reserved[2]", "more, reserved[1]"),
    ("a parameter made const and renamed", "struct dmp_b *b", "const struct dmp_b *block"),
    ("a new function", "int dmp_f", "void dmp_g(void);\nint dmp_f"),
]

VERSIONS = "V1 { global: dmp_f; dmp_g; local: *; };"
LIBRARY_CHANGES = [
    ("a symbol hidden", VERSIONS.replace("dmp_g;", ""), "a.so.0", True),
    ("a symbol moved to a new version", VERSIONS.replace("dmp_g;", "") + "V2 { dmp_g; } V1;",
     "a.so.0", True),
    ("another soname", VERSIONS, "a.so.1", True),
    ("a new symbol", VERSIONS + "V2 { dmp_h; } V1;", "a.so.0", False),
]


def facts_of_header(folder, text):
    (folder / "a.h").write_text(text)
    return [header_facts(folder / "a.h", bits) for bits in (64, 32)]


def facts_of_library(folder, versions, soname):
    (folder / "a.map").write_text(versions)
    output("gcc", "-xc", "-shared", f"-Wl,--version-script={folder}/a.map,-soname,{soname}", "-o",
           folder / "a.so", "-", source="void dmp_f() {} void dmp_g() {} void dmp_h() {}")
    return symbol_facts(folder / "a.so")


def verdicts(folder):
    before = facts_of_header(folder, HEADER)
    for cases, breaking in ((BREAKING, True), (HARMLESS, False)):
        for name, old, new in cases:
            assert old in HEADER, name
            after = facts_of_header(folder, HEADER.replace(old, new))
            yield name, breaking, any(map(record.breaks, before, after))
    before = facts_of_library(folder, VERSIONS, "a.so.0")
    for name, versions, soname, breaking in LIBRARY_CHANGES:
        after = facts_of_library(folder, versions, soname)
        yield name, breaking, bool(record.breaks(before, after))


with tempfile.TemporaryDirectory() as scratch:
    results = list(verdicts(Path(scratch)))
print(f"1..{len(results)}")
for number, (name, breaking, caught) in enumerate(results, 1):
    print("ok" if caught == breaking else "not ok", number, name,
          "is caught" if breaking else "is let through")
sys.exit(any(breaking != caught for _, breaking, caught in results))
