# SPDX-License-Identifier: MIT
"""Find the kernel's complaints in its log."""

import re
from pathlib import Path

from .host import call

# Anchored, because a block's label can put any word in the middle of a line.
COMPLAINT = re.compile(
    r"^(\[[^\]]*\] ?)*("
    r"WARNING: |(watchdog: )?BUG[: ]|kernel BUG at|Oops|Internal error|Kernel panic|UBSAN: "
    r"|general protection fault|Unable to handle kernel|-+\[ cut here \]"
    r"|INFO: (task .* blocked|trying to register)|rcu: INFO: .*stall"
    r"|DMA-API: .*(disabling|device driver|cacheline)|kmemleak: .*(Cannot|unknown|disabled)"
    r"|\S+: (page allocation failure|vmalloc error))")


def complaint(log: str) -> str | None:
    """The log from just before its first complaint, if it has one."""
    lines = log.splitlines()
    for index, line in enumerate(lines):
        if COMPLAINT.match(line):
            return "\n".join(lines[max(index - 5, 0):index + 200])
    return None


def tail(log: str) -> str:
    return "\n".join(log.splitlines()[-150:])


def name_addresses(report: str, module: Path, text_start: int) -> str:
    """Name the addresses that the kernel could not, because the module had been unloaded."""
    size = module.stat().st_size

    def name(match: re.Match[str]) -> str:
        offset = int(match[0], 16) - text_start - 1
        if not 0 <= offset < size:
            return match[0]
        return call("addr2line", "-pfs", "-j", ".text", "-e", module, hex(offset)).strip()

    return re.sub(r"\b0x[0-9a-f]{8,}$", name, report, flags=re.MULTILINE)
