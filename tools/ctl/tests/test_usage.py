# SPDX-License-Identifier: MIT
"""The command line, and what describes it: help, completion, the man page and the docs."""

import re
import subprocess

from harness import TOP, has, main, refused, same, saved, text

COMMANDS = re.findall(r"(?m)^  (\w+)  +[A-Z]", text("--help"))
HELP = {command: text(command, "--help") for command in COMMANDS}


def completed(*words):
    script = """source "$1"; shift; COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
        _devmempoolctl 2>/dev/null; echo "${COMPREPLY[*]}" """
    return subprocess.check_output(
        ["bash", "-c", script, "-", TOP / "tools/ctl/devmempoolctl.bash", "devmempoolctl", *words],
        text=True).split()


def test_every_command_has_examples_and_every_report_json():
    assert len(COMMANDS) >= 18, COMMANDS
    for command, page in HELP.items():
        has(page, f"Examples:\n  devmempoolctl {command}")
        assert ("--json" in page) == (command not in ("convert", "metrics")), command
    has(text("--version"), (TOP / "tools/packaging/VERSION").read_text().strip())


def test_a_bad_command_line_says_what_to_do():
    for words, part in (
        ("", "Usage"), ("stats", "no command 'stats'"), ("status --jso", "no option --jso"),
        ("replay", "needs TRACE"), ("whois 1 2", "too many"), ("replay x --lag", "needs a value"),
        ("replay --streams 0 x", "1 or more"), ("replay --lag -1 x", "'-1'"),
        ("whois 0xzz", "not an address"), ("create a", "--size"), ("create a -s 1.5G", "1.5G"),
        ("create control -s 1M", "control"), ("create a/b -s 1M", "letters"),
        ("create a -s 1M --dma-bits 65", "20 to 64"), ("limit --max 1M", "need a USER"),
        ("limit no-such-user", "neither"), ("release", "--all"), ("recycle x", "client's id"),
        ("limit root --cgroup /", "not both"), ("limit --cgroup /no/such", "no such directory"),
        ("limit --cgroup /proc --max 1M", "not in the cgroup2"),
        ("limit --cgroup /dev/null", "not a directory"),
        ("fit --max-extents 2 x", "needs --scatter"), ("replay --max-extents 0 x", "1 or more"),
        ("record", "COMMAND"), ("top -i nan", "seconds"), ("map --rows 5000", "4096"),
    ):
        refused(words.split(), 2, part)
    for command in "replay", "fit":
        refused([command, saved("a 0 1 0\nf 1 0\n")], 2, "line 2")


def test_completion():
    same(completed(""), COMMANDS)
    same(completed("wh"), ["why", "whois"])
    same(completed("replay", "--s"), ["--streams", "--scatter"])
    same(completed("create", "a", "--backing", "c"), ["cma"])
    same(completed("create", "a", "--backing", "=", "r"), ["reserved"])
    same(completed("--json", "limit", "roo"), ["root"])


def test_the_man_page_is_current():
    page = subprocess.check_output([TOP / "tools/ctl/man/generate", "devmempoolctl"], text=True)
    assert page == (TOP / "tools/ctl/man/devmempoolctl.8").read_text(), "run 'make ctl-manual'"


def test_the_docs_name_every_command_and_option():
    docs = "".join((TOP / "docs" / name).read_text() for name in ("devmempoolctl.md", "traces.md"))
    for command, page in HELP.items():
        has(docs, f"`{command}")
        if command != "bench":
            has(docs, *re.findall(r"(?m)^  (?:-\w,|   ) (--[\w-]+)", page))


main(globals())
