# SPDX-License-Identifier: MIT
"""What needs no module: the package against the C header, as a wheel, and with no library."""

import ctypes
import os
import re
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

import devmempool
import tap
from devmempool import _abi

TOOLS = Path(__file__).resolve().parents[2]
STRUCTS = [struct for struct in ctypes.Structure.__subclasses__()
           if struct.__module__ == _abi.__name__]


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert not done.returncode, done.stdout + done.stderr
    return done.stdout


def c_name(struct):
    return "struct dmp" + re.sub("[A-Z]", lambda match: "_" + match[0].lower(), struct.__name__)


def passed_as(c_type):
    """The ctypes type that stands for a type in a prototype."""
    words = c_type.replace("const ", "").strip()
    structs = {f"{c_name(struct)} *": ctypes.POINTER(struct) for struct in STRUCTS}
    return {
        "void": None, "bool": ctypes.c_bool, "int": ctypes.c_int, "unsigned int": ctypes.c_uint,
        "size_t": ctypes.c_size_t, "int64_t": ctypes.c_int64, "uint32_t": ctypes.c_uint32,
        "uint64_t": ctypes.c_uint64, "uint64_t *": ctypes.POINTER(ctypes.c_uint64),
        "char *": ctypes.c_char_p, "struct dmp_pool *": ctypes.c_void_p,
        "struct dmp_stream *": ctypes.c_void_p, "void *": ctypes.c_void_p, **structs,
    }[words]


class Host(unittest.TestCase):
    def setUp(self):
        self.scratch = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def test_structs_and_constants_match_the_header(self):
        facts = {f"DMP_{name}": value for name, value in vars(_abi).items()
                 if name.isupper() and isinstance(value, int)}
        for prefix, members in (("BACKING", devmempool.Backing), ("CAP", devmempool.Capability),
                                ("KIND", devmempool.Kind), ("SETTING", devmempool.Setting),
                                ("STATE", devmempool.State)):
            facts |= {f"DMP_{prefix}_{member.name}": member.value for member in members}
        header = (TOOLS / "lib/devmempool.h").read_text()
        named = re.findall(r"(DMP_(?:BACKING|CAP|KIND|SETTING|STATE|OPEN|STREAM)_\w+) =", header)
        self.assertEqual(set(named) - set(facts), set())
        for struct in STRUCTS:
            facts[f"sizeof({c_name(struct)})"] = ctypes.sizeof(struct)
            for name, _ in struct._fields_:
                field = getattr(struct, name)
                facts[f"offsetof({c_name(struct)}, {name})"] = field.offset
                facts[f"sizeof((({c_name(struct)} *)0)->{name})"] = field.size
        self.assertIn("offsetof(struct dmp_block, dev)", facts)
        run("gcc", "-fsyntax-only", "-include", TOOLS / "lib/devmempool.h", "-xc", "-",
            input="".join(f'_Static_assert({fact} == {value}ULL, "{fact}");\n'
                          for fact, value in facts.items()))

    def test_calls_match_the_header(self):
        header = re.sub(r"/\*.*?\*/", "", (TOOLS / "lib/devmempool.h").read_text(), flags=re.DOTALL)
        for name, types in _abi.CALLS.items():
            with self.subTest(name):
                result, arguments = re.search(rf"^(.*)\b{name}\(([^)]*)\);", header, re.M).groups()
                declared = [re.sub(r"\w+$", "", argument) for argument in arguments.split(",")]
                self.assertEqual(types, tuple(map(passed_as, filter(None, [result, *declared]))))

    def error_with_library(self, source):
        """What Pool() says when the loader finds this library, or one that it cannot load."""
        library = self.scratch / _abi.SONAME
        if source:
            run("gcc", "-shared", "-xc", "-", "-o", library, input=source)
        else:
            library.touch()
        return run(sys.executable, "-Bc", "import devmempool\ntry: devmempool.Pool()\n"
                   "except devmempool.VersionError as error: print(error)",
                   env={"PYTHONPATH": TOOLS / "python", "LD_LIBRARY_PATH": self.scratch})

    def test_no_usable_library_says_what_to_install(self):
        self.assertIn("install the library", self.error_with_library(None))

    def test_an_older_library_says_to_upgrade(self):
        self.assertIn("upgrade the library", self.error_with_library("void dmp_close(void) {}"))

    def test_pip_installs_a_typed_package_of_the_release(self):
        for folder in ("python", "packaging"):
            shutil.copytree(TOOLS / folder, self.scratch / folder, symlinks=True)
        site = self.scratch / "site"
        run(sys.executable, "-m", "pip", "install", "--no-index", "--no-build-isolation",
            "--no-compile", "--no-cache-dir", "--target", site, self.scratch / "python")
        versions = run(sys.executable, "-c", "import devmempool, importlib.metadata as m;"
                       "print(devmempool.__version__, m.version('devmempool'))",
                       env=os.environ | {"PYTHONPATH": str(site)}, cwd=site)
        self.assertEqual(versions.split(), (TOOLS / "packaging/VERSION").read_text().split() * 2)
        self.assertTrue((site / "devmempool/py.typed").exists())


tap.main()
