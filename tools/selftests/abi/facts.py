# SPDX-License-Identifier: MIT
# mypy: disable-error-code="import"
"""What a built program relies on, as the compiler sees it: a value for each key."""

import re
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from elftools.dwarf.die import DIE
from elftools.elf.elffile import ELFFile

Facts = dict[str, str]

OURS = re.compile(r"devmempool_|dmp_|DEVMEMPOOL_|DMP_")
# Nothing is linked, so no 32-bit C library is needed.
COMPILE = ["gcc", "-xc", "-std=gnu11", "-ffreestanding", "-idirafter",
           "/usr/include/x86_64-linux-gnu"]


def output(*command: str | Path, source: str = "") -> str:
    return subprocess.run(command, input=source, stdout=subprocess.PIPE, text=True,
                          check=True).stdout


def name_of(entry: DIE) -> str:
    name = entry.attributes.get("DW_AT_name")
    return str(name.value.decode()) if name else ""


def target(entry: DIE) -> DIE | None:
    """The type of entry, without typedefs and qualifiers, which a built program cannot see."""
    while "DW_AT_type" in entry.attributes:
        entry = entry.get_DIE_from_attribute("DW_AT_type")
        if entry.tag not in ("DW_TAG_typedef", "DW_TAG_const_type", "DW_TAG_volatile_type"):
            return entry
    return None


def type_of(entry: DIE) -> str:
    kind = target(entry)
    if kind is None:
        return "void"
    if kind.tag == "DW_TAG_pointer_type":
        return f"{type_of(kind)} *"
    if kind.tag == "DW_TAG_structure_type":
        return f"struct {name_of(kind)}"
    if kind.tag == "DW_TAG_array_type":
        bounds = (bound.attributes["DW_AT_upper_bound"].value for bound in kind.iter_children())
        return type_of(kind) + "".join(f"[{bound + 1}]" for bound in bounds)
    if kind.tag == "DW_TAG_subroutine_type":
        return f"{type_of(kind)} ({', '.join(map(type_of, kind.iter_children()))})"
    if name_of(kind) in ("char", "_Bool", "float", "double"):
        return name_of(kind)
    sign = "u" if "unsigned" in name_of(kind) else "s"
    return f"{sign}{8 * kind.attributes['DW_AT_byte_size'].value}"


def entry_facts(entry: DIE) -> Iterator[tuple[str, str]]:
    name = name_of(entry)
    if entry.tag == "DW_TAG_enumeration_type":
        for constant in entry.iter_children():
            value = constant.attributes["DW_AT_const_value"].value
            if OURS.match(name := name_of(constant).removeprefix("value_of_")):
                yield f"constant {name}", hex(value)
    elif entry.tag == "DW_TAG_structure_type" and OURS.match(name) and entry.has_children:
        yield f"size {name}", str(entry.attributes["DW_AT_byte_size"].value)
        for member in entry.iter_children():
            if not name_of(member).startswith("reserved"):
                offset = member.attributes["DW_AT_data_member_location"].value
                yield f"field {name}.{name_of(member)}", f"{type_of(member)} at {offset}"
    elif entry.tag == "DW_TAG_variable" and name.startswith("type_of_"):
        yield f"function {name.removeprefix('type_of_')}", type_of(entry).removesuffix(" *")


def probe_source(header: Path) -> str:
    """Names each macro and function of header in a way that reaches the debugging information."""
    source = f'#include "{header.resolve()}"\n'
    lines = output(*COMPILE, "-E", "-dD", "-P", "-", source=source)
    for name, value in re.findall(r"^#define (\w+) (\S.*)$", lines, re.MULTILINE):
        if OURS.match(name) and not value.startswith('"'):
            source += f"enum {{ value_of_{name} = {name} }};\n"
    for name in dict.fromkeys(re.findall(r"\b(dmp_\w+) ?\(", lines)):
        source += f"__typeof__({name}) *type_of_{name};\n"
    return source


def header_facts(header: Path, bits: int) -> Facts:
    strings = re.findall(r'^#define (\w+)\s+(".*")$', header.read_text(), re.MULTILINE)
    facts = {f"constant {name}": value for name, value in strings}
    with tempfile.NamedTemporaryFile(suffix=".o") as compiled:
        output(*COMPILE, f"-m{bits}", "-g", "-fno-eliminate-unused-debug-types", "-c", "-o",
               compiled.name, "-", source=probe_source(header))
        with open(compiled.name, "rb") as file:
            for unit in ELFFile(file).get_dwarf_info().iter_CUs():
                for entry in unit.get_top_DIE().iter_children():
                    facts.update(entry_facts(entry))
    return facts


def symbol_facts(library: Path) -> Facts:
    """Each version of a symbol is a fact of its own, so that an old one must stay."""
    symbols = re.findall(r" [TDBRWi] (\w+)@@?(\S+)", output("nm", "-D", "--defined-only", library))
    sonames = re.findall(r"SONAME +(\S+)", output("objdump", "-p", library))
    return {"soname": " ".join(sonames)} | {
        f"symbol {name}@{version}": "exported" for name, version in symbols}
