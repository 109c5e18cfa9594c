# SPDX-License-Identifier: MIT
"""Making a region that grows, and what the reports say of it."""

import errno
import os

from actor import NODE, Actor, stage, status, until
from harness import G, M, has, refused, report, run, same, saved, text


def test_reports_follow_a_region_that_grows():
    stage("4M", "--max-size", "64M")
    info = report("info")
    same(info, {"size": 64 * M, "least_size": 4 * M, "present_size": 4 * M})
    same(info["capabilities"], {"grows": True})
    for command in "status", "map":
        has(text(command), "4 MiB (of at most 64 MiB)")
    has(text("map", "--rows", 1, "--width", 16), "a cell is 256 KiB")
    actor = Actor("grower")
    addresses = [actor.do("address", actor.take(M, "grown")) for _ in range(12)]
    region = status()
    present = region["present_size"]
    assert 12 * M <= present <= 64 * M, present
    same(region["figures"]["bytes"], {"live": 12 * M, "absent": 64 * M - present})
    same(sum(piece["size"] for piece in report("map")["ranges"]), present)
    same(report("whois", addresses[-1])["matches"][0], {"label": "grown"})
    actor.fail(60 * M, errno.ENOSPC)
    failure = report("why")["failures"][-1]
    same(sum(failure["bytes"].values()), 64 * M)
    has(str(failure["remedies"]), "--max-size")
    actor.end()
    until(lambda: run("recycle") and status()["present_size"] == 4 * M)
    same(sum(segment["size"] for segment in report("info")["segments"]), 4 * M)


def test_why_blames_a_host_that_has_no_more():
    stage("4M", "--max-size", "1T")
    asker = Actor("asker")
    asker.fail(512 * G, errno.ENOSPC)
    failure = report("why")["failures"][-1]
    same(failure, {"reason": "full", "bound": "host"})
    has(failure["cause"], "the host had no more to give")
    asker.take(M)


def test_a_bad_max_size_is_refused():
    refused(["create", "stage", "-s", "8M", "--max-size", "4M"], 2, "less than size")
    refused(["create", "stage", "-s", "8M", "--max-size", "16M", "--backing", "device"], 2,
            "cannot grow")
    assert not os.path.exists(NODE)


def test_apply_follows_max_size():
    for key, result, size in (
        ("max_size = 32M", "created", 32 * M), ("max-size = 32M", "unchanged", 32 * M),
        ("max_size = 16M", "replaced", 16 * M), ("", "replaced", 4 * M),
        ("max_size = 4M", "unchanged", 4 * M),
    ):
        outcome = report("apply", saved(f"version = 1\n[region stage]\nsize = 4M\n{key}\n"))
        same(outcome["regions"][0]["result"], result)
        same(report("info", "stage"), {"size": size, "least_size": 4 * M})
