# SPDX-License-Identifier: MIT
"""What a built program would notice between two versions of a header, or of the library.

Each function gives a report, which is empty if nothing is broken.
"""

import re
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from xml.etree.ElementTree import Element, fromstring, tostring

# Nothing is linked with these, so no 32-bit C library is needed.
COMPILE = ["gcc", "-xc", "-std=gnu11", "-ffreestanding", "-idirafter",
           "/usr/include/x86_64-linux-gnu"]
MAY_RISE = "DEVMEMPOOL_ABI_VERSION"
# The module is told the size of its structs, so they may grow, except for these two, which must
# fill a page. The library is not told, so its structs only grow into their reserved fields.
MAY_GROW = re.compile(r"devmempool_(?!stream_page$|ring_entry$).*")
# A lease is private between a library and a module of one release. No other library gets one.
PRIVATE = re.compile(r"DEVMEMPOOL_(IOC_)?LEASE|devmempool_lease|leased_")


def output(*command: str | Path, source: str = "") -> str:
    return subprocess.run(command, input=source, stdout=subprocess.PIPE, text=True,
                          check=True).stdout


def public(names: list[str]) -> list[str]:
    return [name for name in names if not PRIVATE.match(name)]


def preprocess(header: Path, *options: str) -> str:
    return output(*COMPILE, "-E", "-P", *options, header)


def abidiff(old: Element, new: Element) -> str:
    with tempfile.TemporaryDirectory() as scratch:
        files = Path(scratch, "old"), Path(scratch, "new")
        for file, corpus in zip(files, (old, new), strict=True):
            file.write_bytes(tostring(corpus))
        done = subprocess.run(["abidiff", "--no-added-syms", "--no-architecture", "--no-show-locs",
                               "--no-default-suppression", *files], capture_output=True, text=True)
    return f"{done.stdout}{done.stderr}status {done.returncode}" if done.returncode else ""


def describe(build: Callable[[Path], object]) -> Element:
    """abidw's description of the shared object that build makes."""
    with tempfile.TemporaryDirectory() as scratch:
        build(Path(scratch, "a.so"))
        return fromstring(output("abidw", "--no-corpus-path", Path(scratch, "a.so")))


def types(header: Path, bits: int) -> Element:
    """abidw sees only what a symbol leads to, so give each struct and each function a variable."""
    text = preprocess(header)
    structs = public(re.findall(r"\bstruct ((?:devmempool|dmp)_\w+)\s*\{", text))
    functions = re.findall(r"\b(dmp_\w+) ?\(", text)
    source = "".join([*(f"struct {name} struct_{name};\n" for name in structs),
                      *(f"__typeof__({name}) *function_{name};\n" for name in functions)])
    corpus = describe(lambda path: output(*COMPILE, f"-m{bits}", "-g", "-shared", "-nostdlib",
                                          "-include", header, "-o", path, "-", source=source))
    assert structs and corpus.find(".//data-member") is not None, f"no struct found in {header}"
    return corpus


def fields(struct: Element) -> dict[Element, str]:
    return {member: member[0].get("name", "") for member in struct.findall("data-member")}


def hide_additions(old: Element, new: Element) -> None:
    """Leave in both only the fields that a released program can know of.

    abidiff's own rule for a struct that grows would also hide every other change to that struct.
    """
    released = {struct.get("name"): struct for struct in old.iter("class-decl") if len(struct)}
    for struct in (*old.iter("class-decl"), *new.iter("class-decl")):
        if (was := released.get(struct.get("name"))) is None:
            continue
        for member, name in fields(struct).items():
            if name.startswith("reserved") or name not in public([*fields(was).values()]):
                struct.remove(member)
        if MAY_GROW.fullmatch(struct.attrib["name"]):
            sizes = struct.attrib["size-in-bits"], was.attrib["size-in-bits"]
            struct.set("size-in-bits", min(sizes, key=int))
    # A variable's symbol repeats the size of its struct.
    for symbol in (*old.iterfind(".//elf-symbol"), *new.iterfind(".//elf-symbol")):
        symbol.attrib.pop("size", None)


def changed_types(old: Path, new: Path, bits: int) -> str:
    before, after = types(old, bits), types(new, bits)
    hide_additions(before, after)
    return abidiff(before, after)


def changed_constants(old: Path, new: Path, bits: int) -> str:
    """Print old's macros and enumerators in a program, then assert their values against new."""
    name = r"(?:DEVMEMPOOL|DMP)_\w+"
    macros = dict(re.findall(rf"^#define ({name}) (\S.*)$", preprocess(old, "-dM"), re.MULTILINE))
    claims = [f"!__builtin_strcmp({macro}, {value})" for macro, value in macros.items()
              if value.startswith('"')]
    numbers = [macro for macro, value in macros.items() if not value.startswith('"')]
    numbers = public(numbers + sorted(set(re.findall(rf"\b{name}", preprocess(old)))))
    assert numbers, f"no constant found in {old}"
    prints = "".join(f'__builtin_printf("{number} {">=" if number == MAY_RISE else "=="} '
                     f'%#llxULL\\n", (unsigned long long)({number}));\n' for number in numbers)
    with tempfile.TemporaryDirectory() as scratch:
        program = Path(scratch, "print")
        output(*COMPILE, "-include", old, "-o", program, "-",
               source=f"int main(void) {{ {prints} return 0; }}")
        claims += output(program).splitlines()
    source = "#define KEPT(claim) _Static_assert(claim, #claim);\n"
    source += "".join(f"KEPT({claim})\n" for claim in claims)
    done = subprocess.run([*COMPILE, f"-m{bits}", "-fsyntax-only", "-include", new, "-"],
                          input=source, capture_output=True, text=True)
    return done.stderr if done.returncode else ""


def changed_header(old: Path, new: Path, bits: int) -> str:
    return changed_types(old, new, bits) + changed_constants(old, new, bits)


def differs_in_32_bits(header: Path) -> str:
    return abidiff(types(header, 64), types(header, 32)) + changed_constants(header, header, 32)


def symbols(library: Path) -> Element:
    """Stripped, since the types that lie behind the header's opaque ones are free to change."""
    return describe(lambda path: output("strip", "--strip-debug", "-o", path, library))


def changed_symbols(old: Path, new: Path) -> str:
    """The soname, and each version of each symbol."""
    return abidiff(symbols(old), symbols(new))
