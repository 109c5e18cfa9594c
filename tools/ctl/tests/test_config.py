# SPDX-License-Identifier: MIT
"""Reading devmempool.conf, which needs no module."""

import re

from harness import TOP, G, M, main, refused, report, same, saved

CONFIG = """version = 1
[region npu]
size = 1G
bind = pci/0000:01:00.0
min-segment = 64M
[limit root]
region = npu
max = 512M
"""


def bad(content, *parts):
    refused(["apply", "--check", saved(content)], 2, *parts)


def test_configuration_as_people_write_it():
    for content in (
        CONFIG, CONFIG.replace("\n", "\r\n\r\n").encode("utf-8-sig"), CONFIG.encode("utf-16"),
        CONFIG.replace(" = ", ": "), CONFIG.replace(" = ", "\t=\t").replace("\n", " # why\n  "),
        CONFIG.replace("\n", " ; why\n"), re.sub(r"= (.*)", r'= "\1"', CONFIG),
        CONFIG.replace("[region npu]", '[ Region "npu" ]').replace("min-segment", "Min_Segment"),
        CONFIG.replace("version = 1\n", "").replace("1G", "1024 MiB").rstrip(),
    ):
        read = report("apply", "--check", saved(content))
        same(read["regions"][0], {"name": "npu", "size": G, "device": "pci/0000:01:00.0"})
        same(read["limits"][0], {"user": "root", "region": "npu", "limit": 512 * M, "guarantee": 0})


def test_growth_and_cgroups():
    path = r"/system.slice/a\x2db@1:2.service"
    read = report("apply", "--check", saved(
        CONFIG.replace("size = 1G", "size = 1G\nmax_size = 2G") + f"[cgroup {path}]\nmax = 1M\n"
        "[Cgroup root]\nregion = npu\n"))
    same(read["regions"][0], {"size": G, "max_size": 2 * G})
    same([(limit["user"], limit["cgroup"], limit["limit"]) for limit in read["limits"]],
         [("root", None, 512 * M), (None, path, M), (None, "root", None)])
    bad(CONFIG.replace("size = 1G", "size = 1G\nmax-size = 1M"), "line 2", "less than its size")
    bad("[cgroup /a]\n[cgroup /a]\n", "line 2", "line 1 too")
    bad("[cgroup /a]\nsize = 1M\n", "line 2", "in [cgroup PATH]")


def test_a_mistake_is_named_with_its_line():
    for more, *parts in (
        ("max = 1G", "line 9", "twice"), ("size = 1G", "line 9", "use region, max, guarantee"),
        ("guarantee = 1G", "line 6", "more than the max"), ("guarantee = 1.5M", "line 9", "1.5M"),
        ("guarantee", "line 9", "KEY = VALUE"), ("[npu]", "line 9", "[region NAME]"),
        ("[region npu]\nsize=1", "line 9", "line 2 too"), ("[region b]", "line 9", "needs a size"),
        ("[region a/b]", "line 9", "letters"), ("[region b]\nbacking=ram", "line 10", "cma"),
        ("[limit root]\nregion=npu", "line 9", "line 6 too"),
        ("guarantee =", "line 9", "no value"), ("[limit no-such-user]", "line 9", "neither a user"),
    ):
        bad(CONFIG + more + "\n", *parts)
    bad(CONFIG.replace("version = 1", "version = 2"), "line 1", "later")
    bad("#\n" * M, "limit of 1 MiB")
    refused(["apply", "absent.conf"], 2, "No such file")


def test_the_example_does_nothing_until_it_is_uncommented():
    example = TOP / "tools/ctl/devmempool.conf"
    same(report("apply", "--check", example), {"regions": [], "limits": []})
    read = report("apply", "--check", saved(re.sub(r"(?m)^#(?=\S)", "", example.read_text())))
    assert read["regions"] and read["limits"], read


main(globals())
