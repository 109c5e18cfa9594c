# SPDX-License-Identifier: MIT
"""Each reason for a failure is caused, and why must name it and its culprit."""

import errno

from actor import ALICE, BASE, BOB, Actor, stage, status, until
from harness import K, M, has, refused, report, run, same, text


def explained(reason, culprit, *words):
    failure = report("why")["failures"][-1]
    same(failure["reason"], reason)
    same(failure["culprit"], {"client": culprit.client, "pid": culprit.pid})
    same(sum(failure["bytes"].values()), failure["region_size"])
    assert failure["remedies"]
    page = text("why", "-n", 1)
    has(page, f"Reason   {reason}: ", *words)
    has(page.split("Culprit")[1].splitlines()[0], f"pid {culprit.pid},")
    return failure


def test_why_full_names_the_holder_even_after_it_has_gone():
    stage()
    same(report("why"), {"failures": []})
    small, hog, asker = Actor("small"), Actor("hog"), Actor("asker")
    small.take(4 * M)
    hog.take(48 * M)
    asker.fail(32 * M, errno.ENOSPC, "frame")
    hog.end()
    failure = explained("full", hog, "hog", "held 48 MiB", '32 MiB for "frame"', "at least 20 MiB")
    same(failure["request"], {"pid": asker.pid, "name": "asker", "size": 32 * M, "label": "frame"})
    same(failure["bytes"]["live"], 52 * M)
    same(report("why", "--pid", small.pid)["failures"], [])


def test_why_not_now_names_the_stuck_stream():
    stage()
    big, stuck, asker = Actor("big"), Actor("stuck"), Actor("asker")
    big.take(36 * M)
    block = stuck.take(24 * M)
    stuck.do("submit", 1)
    stuck.do("free", block)
    until(lambda: any(stream["stalled_ms"] >= 200 for stream in status()["streams"]))
    asker.fail(16 * M, errno.EAGAIN)
    failure = explained("not now", stuck, f"stream {stuck.stream} had 24 MiB pending", "deadline")
    same(failure["laggards"][0], {"stream": stuck.stream, "submitted": 1, "completed": 0})
    assert failure["laggards"][0]["stalled_ms"] >= 200


def test_why_fragmented_names_the_block_in_the_way():
    stage()
    filler, pin = Actor("filler"), Actor("pin")
    blocks = [filler.take(M) for _ in range(64)]
    blocks.sort(key=lambda block: filler.do("address", block))
    middle = filler.do("address", blocks[32])
    filler.do("free", blocks.pop(32))
    same(pin.do("address", pin.take(M, "doorstop")), middle)
    for block in blocks:
        filler.do("free", block)
    filler.fail(48 * M, errno.ENOBUFS)
    failure = explained("fragmented", pin, f'"doorstop" at {middle:#x}', "DMP_SCATTER")
    same(failure, {"available": 63 * M, "largest": 32 * M})
    same(failure["splitters"][0], {"label": "doorstop", "joined": 64 * M})


def test_why_counts_pending_frees_when_even_they_would_not_do():
    stage()
    hog = Actor("hog")
    hog.take(40 * M)
    block = hog.take(20 * M)
    hog.do("submit", 1)
    hog.do("free", block)
    Actor("asker").fail(30 * M, errno.ENOSPC)
    explained("full", hog, "only 24 MiB", "counting pending frees", "Freeing at least 6 MiB")


def test_why_over_the_limit_names_the_limit_and_who_used_it():
    stage()
    run("limit", ALICE, "--max", "16M")
    other, hog, asker = Actor("other", BOB), Actor("hog", ALICE), Actor("asker", ALICE)
    other.take(30 * M)
    hog.take(12 * M)
    asker.fail(8 * M, errno.EDQUOT)
    failure = explained("over the limit", hog, f"user {ALICE} may hold 16 MiB", "--max 20M")
    same(failure, {"bound": "uid", "bound_limit": 16 * M, "bound_used": 12 * M})


def test_why_names_a_streams_limit_and_a_guarantee():
    stage()
    asker = Actor("asker")
    asker.do("limit", 1, 64 * K)
    asker.fail(M, errno.EDQUOT)
    explained("over the limit", asker, "the stream may hold 64 KiB")
    run("limit", ALICE, "--guarantee", "60M")
    Actor("bob", BOB).fail(8 * M, errno.ENOSPC)
    has(text("why", "-n", 1), "guaranteed to other users")


def test_held_memory_is_explained_and_released():
    stage()
    crashed, asker = Actor("crashed", ALICE), Actor("asker")
    crashed.take(48 * M)
    crashed.do("submit", 1)
    crashed.process.kill()
    until(lambda: status()["figures"]["bytes"]["held"] == 48 * M)
    has(text("status"), "ended, held")
    asker.fail(32 * M, errno.ENOSPC)
    explained("full", crashed, f"'devmempoolctl release -r stage {crashed.client}'")
    explained("full", crashed, "'sudo devmempoolctl grace -r stage MILLISECONDS'")
    refused(["release", crashed.client], 3, "another user's client", user=BOB)
    same(report("release", "--all", user=BOB), {"bytes": 0})
    same(report("release", crashed.client, user=ALICE), {"clients": 1, "bytes": 48 * M})
    asker.take(32 * M)


def test_a_dead_client_is_named_beside_larger_ones_that_live():
    stage()
    crashed = Actor("crashed")
    crashed.take(4 * M)
    crashed.do("submit", 1)
    crashed.end()
    for _ in range(4):
        Actor("server").take(15 * M)
    Actor("asker").fail(M, errno.ENOSPC)
    has(str(report("why")["failures"][-1]["remedies"]), f"crashed (pid {crashed.pid}",
        f"release -r stage {crashed.client}")


def test_a_longest_job_that_is_stated_late_ends_the_hold():
    stage()
    crashed = Actor("crashed", ALICE)
    crashed.take(48 * M)
    crashed.do("submit", 1)
    crashed.end()
    for absurd in "600001", "soon":
        refused(["grace", absurd], 2, "0 to 600000")
    refused(["grace", "--", "-1"], 2, "0 to 600000")
    refused(["grace", 0], 3, "sudo", user=ALICE)
    same(status()["figures"]["bytes"], {"held": 48 * M})
    same(report("grace", 0), {"grace_ms": 0})
    Actor("asker").take(64 * M)
    same(report("grace", "none"), {"grace_ms": None})


def test_why_gives_no_advice_that_cannot_work():
    stage()
    run("limit", ALICE, "--max", "8M")
    fixed = Actor("fixed")
    fixed.do("fix", 1, M)
    for user in 0, ALICE:
        assert Actor("asker", user).ask("alloc", 1, 100 * M) < 0
    Actor("asker").fail(64 * M, errno.ENOSPC)
    Actor("hog").take(40 * M)
    Actor("asker").fail(32 * M, errno.ENOSPC)
    *too_large, just, far = [failure["remedies"] for failure in report("why", "-n", 4)["failures"]]
    for remedies in too_large:
        same([remedy.split(";")[0] for remedy in remedies], ["A region of at least 101 MiB"])
    assert "Smaller fixed pools" in str(just) and "Smaller fixed pools" not in str(far), (just, far)


def test_why_shows_a_boundary_and_a_highest_address():
    stage()
    asker = Actor("asker")
    assert asker.ask("within", 1, 2 * M, 4 * M, BASE + M - 1) < 0
    failure = report("why")["failures"][-1]
    same(failure["request"], {"boundary": 4 * M, "highest": hex(BASE + M - 1)})
    same(failure["remedies"], ["Relaxing the boundary and highest address, if the device allows."])
    has(text("why"), "multiple of 4 MiB", f"above address {BASE + M - 1:#x}")


def test_why_hides_other_users():
    stage()
    Actor("secret", BOB).take(48 * M, "hidden-label")
    Actor("asker", ALICE).fail(32 * M, errno.ENOSPC)
    page = text("why", user=ALICE) + text("why", "--json", user=ALICE)
    has(page, "Culprit  another user's client: held 48 MiB")
    assert "secret" not in page and "hidden-label" not in page, page
    same(report("why", user=BOB)["failures"], [])
