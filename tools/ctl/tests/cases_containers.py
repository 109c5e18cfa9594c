# SPDX-License-Identifier: MIT
"""Limits on cgroups. Every container here runs as the same ordinary user."""

import errno
import json
import os
import signal
import subprocess

from actor import ALICE, CGROUPS, Actor, cgroup, inside, move, stage, status, until
from harness import M, has, refused, report, run, same, saved, text


def limit(group, *words):
    return run("limit", "--cgroup", group, *words)


def accounts(key, **how):
    entries = report("limit", "-r", "stage", **how)["cgroups"]
    return {entry["cgroup"]: entry[key] for entry in entries}


def test_cgroup_limit_refuses_one_container_and_not_the_other():
    stage()
    small, large = cgroup("small"), cgroup("large")
    limit(CGROUPS / "small", "--max", "16M")
    limited = Actor("limited", ALICE, small)
    Actor("free", ALICE, large).take(40 * M)
    limited.take(12 * M, "cache")
    limited.fail(8 * M, errno.EDQUOT)
    failure = report("why")["failures"][-1]
    same(failure, {"bound": "cgroup", "bound_cgroup": small, "bound_limit": 16 * M})
    same(failure["culprit"], {"pid": limited.pid, "cgroup": small})
    has(text("why"), "cgroup /small may hold 16 MiB", "--cgroup /small --max 20M", '"cache" had')
    same([client["cgroup"] for client in status()["clients"]], [large, small])
    has(text("metrics"), *(f'devmempool_cgroup_{name}{{region="stage",cgroup="/small"}} {size}\n'
                           for name, size in (("charged_bytes", 12 * M), ("limit_bytes", 16 * M))))
    refused(["limit", "--cgroup", small, "--max", "none"], 3, "administrator", **inside(small))
    limit(small, "--max", "20M")
    limited.take(8 * M)
    limit(small, "--max", "none")
    same(accounts("limit"), {})


def test_cgroup_self_is_the_callers_own():
    stage()
    service, control = cgroup("service"), cgroup("service/.control")
    os.mkdir("self")
    run("limit", "--cgroup", "self", "--max", "8M", **inside(service, 0))
    same(accounts("limit"), {service: 8 * M})
    run("limit", "--cgroup", "self", "--max", "4M", **inside(control, 0))
    same(accounts("limit"), {service: 4 * M})
    # In a cgroup namespace with the host's mount, the caller's path names the host's root.
    done = subprocess.run("unshare --cgroup devmempoolctl limit --cgroup self --max 1M", shell=True,
                          check=False, capture_output=True, text=True, **inside(service, 0))
    same(done.returncode, 2)
    has(done.stderr, "cgroup namespace")
    same(accounts("limit"), {service: 4 * M})


def test_a_max_holds_in_every_region_unless_one_is_named():
    def bounds(table):
        return [[(entry["limit"], entry["guarantee"])
                 for entry in report("limit", "-r", region, *subject)[table]
                 if entry["limit"] or entry["guarantee"]] for region in ("default", "stage")]

    stage()
    del os.environ["DEVMEMPOOL_REGION"]
    group = cgroup("everywhere")
    for table, subject in ("cgroups", ["--cgroup", group]), ("accounts", [ALICE]):
        has(text("limit", *subject, "--max", "8M", "--guarantee", "1M"), "default", "stage")
        same(bounds(table), [[(8 * M, M)], [(8 * M, 0)]])
        same([region["name"] for region in report("limit", *subject)["regions"]],
             ["default", "stage"])
        actor = Actor("limited", ALICE, group)
        actor.fail(9 * M, errno.EDQUOT)
        actor.end()
        run("limit", *subject, "-r", "stage", "--max", "6M", "--guarantee", "4M")
        refused(["limit", *subject, "--max", "2M"], 2, "region stage", "guarantee (4 MiB)")
        refused(["limit", *subject, "--max", "1T", "--guarantee", "1T"], 3, "more than the region")
        same(bounds(table), [[(8 * M, M)], [(6 * M, 4 * M)]])
        run("limit", *subject, "--max", "none", "--guarantee", "none")
        same(bounds(table), [[], [(None, 4 * M)]])
        run("limit", *subject, "-r", "stage", "--guarantee", "none")


def test_cgroup_tenants_cannot_see_record_or_release_each_other():
    stage()
    ours, theirs = cgroup("ours"), cgroup("theirs")
    spy = inside(ours)
    neighbour, own = Actor("neighbour", ALICE, theirs), Actor("own", ALICE, ours)
    address = neighbour.do("address", neighbour.take(40 * M, "secret"))
    has(text("status", **spy), "secret")
    for group in ours, theirs:
        limit(group, "--max", "48M")
    own.take(M, "mine")
    own.fail(32 * M, errno.ENOSPC)
    neighbour.fail(32 * M, errno.EDQUOT, "secret")
    for words in ["status", "--all"], ["why"], ["map"], ["whois", address], ["limit"]:
        page = text(*words, "--json", **spy)
        assert not any(word in page for word in ("secret", "neighbour", "theirs")), page
    same(report("whois", address, **spy)["matches"][0]["state"], "hidden")
    for viewer, labels in (spy, ["mine"]), (inside(theirs), ["secret"]), \
                          (inside(ours, 0), ["secret", "mine"]):
        same([label["label"] for label in status(**viewer)["labels"]], labels)

    with subprocess.Popen(["devmempoolctl", "record", "--all", "--json", "-o", "trace"], text=True,
                          stdout=subprocess.PIPE, stderr=subprocess.PIPE, **spy) as recorder:
        has(recorder.stderr.readline(), "recording")
        neighbour.do("churn", 1, 5)
        own.do("churn", 1, 3)
        recorder.send_signal(signal.SIGINT)
        recorded = json.load(recorder.stdout)
    same(recorded["allocations"] - recorded["live_at_start"], 3)
    assert recorded["peak_requested"] < 2 * M, recorded

    neighbour.do("hold")
    neighbour.do("submit", 1)
    neighbour.process.kill()
    until(lambda: status()["figures"]["bytes"]["held"] == 40 * M)
    same(report("release", "--all", **spy), {"bytes": 0})
    refused(["release", neighbour.client], 3, "administrator", **spy)
    same(report("release", "--all", **inside(theirs)), {"bytes": 40 * M})


def test_cgroups_that_nest_count_together_even_if_limited_late():
    stage()
    pod, left, right = cgroup("pod"), cgroup("pod/left"), cgroup("pod/right")
    first, second = Actor("first", ALICE, left), Actor("second", ALICE, right)
    first.take(12 * M)
    has(limit(pod, "--max", "8M").stderr, "the cgroup holds 12 MiB already")
    second.fail(M, errno.EDQUOT)
    limit(pod, "--max", "20M")
    limit(right, "--max", "16M")
    second.take(8 * M)
    second.fail(4 * M, errno.EDQUOT)
    failure = report("why")["failures"][-1]
    same((failure["bound_cgroup"], failure["culprit"]["cgroup"]), (pod, left))
    same(accounts("charged"), {pod: 20 * M, right: 8 * M})
    same(accounts("clients"), {pod: 2, right: 1})


def test_cgroup_guarantee_holds_until_the_cgroup_is_removed():
    stage()
    vip = cgroup("vip")
    limit(vip, "--guarantee", "40M")
    refused(["limit", "--cgroup", cgroup("other"), "--guarantee", "40M"], 3, "more than the region")
    outsider, member = Actor("outsider", ALICE), Actor("member", ALICE, vip)
    outsider.take(24 * M)
    outsider.fail(8 * M, errno.ENOSPC)
    member.take(40 * M)
    member.end()
    until(lambda: accounts("clients") == {vip: 0})
    outsider.fail(8 * M, errno.ENOSPC)
    (CGROUPS / "vip").rmdir()
    # No report runs meanwhile, since listing the cgroups would itself notice the removal.
    until(lambda: outsider.ask("alloc", 1, 8 * M) >= 0)
    same(accounts("guarantee"), {})


def test_cgroup_keeps_no_charge_after_a_move_or_a_removal():
    stage()
    old, new = cgroup("old"), cgroup("new")
    for group in old, new:
        limit(group, "--max", "16M")
    mover = Actor("mover", ALICE, old)
    mover.take(8 * M)
    move(mover.pid, new)
    mover.take(4 * M)
    same(accounts("charged"), {old: 12 * M, new: 0})
    removed = f"#{(CGROUPS / 'old').stat().st_ino}"
    (CGROUPS / "old").rmdir()
    same(accounts("charged"), {removed: 12 * M, new: 0})
    mover.end()
    until(lambda: accounts("charged") == {new: 0})
    Actor("heir", ALICE, cgroup("old")).take(64 * M)


def test_cgroup_limits_in_the_configuration():
    group = cgroup("service")
    config = f"[region stage]\nsize = 8M\n[cgroup {group}]\nregion = stage\nmax = 4M\n"
    run("apply", saved(config + "guarantee = 1M\n"))
    same(report("apply", saved("[region stage]\nsize = 12M\n"))["regions"][0]["result"], "replaced")
    same((accounts("limit"), accounts("guarantee")), ({group: 4 * M}, {group: M}))
    refused(["apply", saved("[cgroup /absent]\nregion = stage\n" + config)], 3,
            "line 1: cgroup /absent: it is no cgroup")
    same(accounts("guarantee"), {group: 0})


def test_a_section_with_no_region_limits_those_that_have_none_of_their_own():
    def bounds():
        return {region["name"]: [(entry["limit"], entry["guarantee"])
                                 for entry in region["cgroups"]]
                for region in report("limit", "--cgroup", group)["regions"]}

    group = cgroup("sections")
    config = f"[region stage]\nsize = 8M\n[cgroup {group}]\nmax = 2M\nguarantee = 1M\n"
    run("apply", saved(config))
    same(bounds(), {"default": [(2 * M, M)], "stage": [(2 * M, 0)]})
    own = f"[cgroup {CGROUPS}{group}]\nregion = stage\nmax = 6M\nguarantee = 4M\n"
    for content in own + config, config + own:
        run("apply", saved(content))
        same(bounds(), {"default": [(2 * M, M)], "stage": [(6 * M, 4 * M)]})
    run("limit", "--cgroup", group, "--max", "none", "--guarantee", "none")


def test_a_process_of_another_pid_namespace_has_no_pid():
    stage()
    Actor("outside", group=cgroup("host")).fail(65 * M, errno.ENOSPC)
    script = "for c in why status 'status --json'; do devmempoolctl $c; done"
    *page, data = subprocess.check_output(["unshare", "--pid", "--fork", "sh", "-ec", script],
                                          text=True).splitlines()
    page = "\n".join(page)
    has(page, "outside (in another pid namespace, client", "cgroup /host", "(other namespace)")
    assert "pid 0" not in page, page
    same(json.loads(data)["regions"][0]["clients"][0], {"pid": None, "driver": False})
