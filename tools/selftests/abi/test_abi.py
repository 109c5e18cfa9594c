# SPDX-License-Identifier: MIT
"""Today's ABI against the release's; and that each kind of break is caught, but no addition."""

import os
import re
import tempfile
import unittest
from pathlib import Path
from unittest import mock

import check
import tap

TOP = Path(__file__).resolve().parents[3]
BUILD = Path(os.environ.get("DEVMEMPOOL_BUILD", TOP / "build"))
MODULE_HEADER, LIBRARY_HEADER = "uapi/linux/devmempool.h", "tools/lib/devmempool.h"
LEASE_HEADER = "uapi/linux/devmempool_lease.h"
LIBRARY = "lib/libdevmempool.so"

HEADER = """
#include <stddef.h>
#include <stdint.h>
#define DEVMEMPOOL_ABI_VERSION 1
#define DEVMEMPOOL_IOC_A (0xd700 + 1)
#define DEVMEMPOOL_NO_LIMIT (~0ULL)
#define DEVMEMPOOL_DEFAULT_REGION "default"
#define DEVMEMPOOL_IOC_RELEASE 0xd71b
#define DEVMEMPOOL_IOC_LEASE 0xd71d
struct devmempool_lease { uint32_t entries; };
struct devmempool_stream_page { uint32_t leased_bytes; uint32_t tail; };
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
    ("a field renamed", "uint32_t last", "uint32_t final"),
    ("a field put in the middle", "uint32_t last;", "uint32_t more, last;"),
    ("a field changed as its struct grows", "uint32_t last;", "int32_t last; uint32_t more;"),
    ("a field changed as a reserved one is used", "size_t length; uint32_t reserved[2]",
     "ptrdiff_t length; uint32_t more, reserved[1]"),
    ("a macro removed", "#define DEVMEMPOOL_IOC_A", "#define OTHER"),
    ("a macro removed whose name only ends as a lease's", "IOC_RELEASE", "IOC_OTHER"),
    ("a lease's field removed, so that the next moves", "uint32_t leased_bytes;", ""),
    ("another result", "int dmp_f", "int64_t dmp_f"),
    ("a function removed", "int dmp_f(struct dmp_b *b, int n);", ""),
]
HARMLESS = [
    ("a new ioctl", "enum dmp", "#define DEVMEMPOOL_IOC_B 0xd702\nenum dmp"),
    ("a new flag", "DMP_ZERO = 1,", "DMP_ZERO = 1, DMP_NEW = 2"),
    ("a higher version", "VERSION 1", "VERSION 2"),
    ("an ioctl's struct grown", "uint32_t last;", "uint32_t last, more;"),
    ("a reserved field put to use", "reserved[2]", "more, reserved[1]"),
    ("a parameter made const and renamed", "struct dmp_b *b", "const struct dmp_b *block"),
    ("a new struct", "struct dmp_b {", "struct dmp_c { int x; };\nstruct dmp_b {"),
    ("a lease's macro removed", "#define DEVMEMPOOL_IOC_LEASE", "#define OTHER"),
    ("a lease's struct removed", "struct devmempool_lease { uint32_t entries; };", ""),
    ("a lease's field reserved again", "leased_bytes", "reserved0[1]"),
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


class Today(unittest.TestCase):
    def release(self):
        folder = BUILD / "release"
        check.output(TOP / "tools/release/unpack", folder, f"build/{LIBRARY}")
        if (folder / "missing").exists():
            self.skipTest((folder / "missing").read_text().strip())
        return folder

    def assert_kept(self, report):
        if report:
            self.fail(report)

    def compare(self, header, bits):
        self.assert_kept(check.changed_header(self.release() / header, TOP / header, bits))

    def test_the_module_keeps_the_released_abi(self):
        self.compare(MODULE_HEADER, 64)

    def test_the_modules_abi_is_the_same_for_32_bit_programs(self):
        self.assert_kept(check.differs_in_32_bits(TOP / MODULE_HEADER))

    def test_a_lease_is_the_same_for_32_bit_programs(self):
        header = TOP / LEASE_HEADER
        with mock.patch.object(check, "PRIVATE", re.compile("$")):
            self.assert_kept(check.differs_in_32_bits(header))

    def test_the_library_keeps_the_released_abi(self):
        self.compare(LIBRARY_HEADER, 64)

    def test_the_library_keeps_the_released_abi_in_32_bits(self):
        self.compare(LIBRARY_HEADER, 32)

    def test_the_library_keeps_the_released_symbols(self):
        self.assert_kept(check.changed_symbols(self.release() / "build" / LIBRARY, BUILD / LIBRARY))


class TheCheck(unittest.TestCase):
    def setUp(self):
        self.scratch = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def saved(self, name, text):
        (self.scratch / name).write_text(text)
        return self.scratch / name

    def try_changes(self, changes, breaking):
        for name, old, new in changes:
            with self.subTest(name):
                self.assertIn(old, HEADER)
                headers = self.saved("old.h", HEADER), self.saved("new.h", HEADER.replace(old, new))
                report = check.changed_header(*headers, 64) or check.changed_header(*headers, 32)
                self.assertEqual(bool(report), breaking, report)

    def test_each_break_of_a_header_is_caught(self):
        self.try_changes(BREAKING, True)

    def test_each_addition_to_a_header_is_let_through(self):
        self.try_changes(HARMLESS, False)

    def test_what_differs_in_32_bits_is_caught(self):
        for field, value, differs in (("unsigned int b", "1", False), ("long b", "1", True),
                                      ("long long b", "1", True), ("int b", "sizeof(long)", True)):
            with self.subTest((field, value)):
                header = self.saved("a.h", f"#define DEVMEMPOOL_A {value}\n"
                                    f"struct devmempool_a {{ int a; {field}; }};")
                self.assertEqual(bool(check.differs_in_32_bits(header)), differs)

    def library(self, name, versions, soname):
        check.output("gcc", "-xc", "-shared", "-o", self.scratch / name, "-",
                     f"-Wl,--version-script={self.saved('a.map', versions)},-soname,{soname}",
                     source="void dmp_f() {} void dmp_g() {} void dmp_h() {}")
        return self.scratch / name

    def test_a_lost_symbol_is_caught_and_a_new_one_let_through(self):
        old = self.library("old.so", VERSIONS, "a.so.0")
        for name, versions, soname, breaking in LIBRARY_CHANGES:
            with self.subTest(name):
                report = check.changed_symbols(old, self.library("new.so", versions, soname))
                self.assertEqual(bool(report), breaking, report)


tap.main()
