# SPDX-License-Identifier: MIT
"""create, destroy, limit, recycle and apply."""

import errno
import os
import subprocess

from actor import ALICE, BOB, NODE, Actor, cgroup, inside, line, stage, status, until
from harness import M, has, refused, report, run, same, saved, text

CONFIG = f"""[limit {ALICE}]
region = stage
max = 8M
guarantee = 2M
[region stage]
size = 16M
heap = stage
"""


def limits():
    return {account["uid"]: (account["limit"], account["guarantee"])
            for account in report("limit", "-r", "stage")["accounts"]}


def test_create_and_destroy():
    edu = "pci/" + os.environ["DEVMEMPOOL_EDU"]
    stage("8M", "--bind", edu, "--dma-bits", 32, "--heap", "frames", "--min-segment", "1M")
    same(report("info"), {"size": 8 * M, "device": edu, "dma_bits": 32, "heap": "frames"})
    refused(["create", "stage", "--size", "1M"], 3, "cannot create region stage: ")
    refused(["create", "other", "--size", "1M", "--base", "1G"], 2, "base has no meaning")
    refused(["create", "other", "--size", "1M", "--bind", "pci/absent"], 3, "absent")
    refused(["create", "other", "--size", "1M"], 3, "sudo", user=ALICE)
    refused(["destroy", "other"], 3, "no region other")
    actor = Actor("keeper")
    refused(["destroy", "stage"], 3, "in use by keeper")
    actor.end()
    until(lambda: not status()["clients"])
    same(report("destroy", "stage"), {"name": "stage"})
    assert not os.path.exists(NODE)


def test_limit():
    stage()
    has(text("limit"), "No limit")
    run("limit", ALICE, "--max", "8M")
    run("limit", ALICE, "--guarantee", "2M")
    refused(["limit", ALICE, "--max", "1M"], 2, "guarantee (2 MiB)")
    refused(["limit", BOB, "--guarantee", "63M"], 3, "more than the region")
    refused(["limit", ALICE, "--max", "none"], 3, "administrator", user=ALICE)
    same(limits(), {ALICE: (8 * M, 2 * M)})
    actor = Actor("alice", ALICE)
    actor.fail(9 * M, errno.EDQUOT)
    run("limit", ALICE, "--max", "none")
    actor.take(9 * M)
    same(limits(), {ALICE: (None, 2 * M)})


def test_recycle():
    stage()
    alice, bob = Actor("alice", ALICE), Actor("bob", BOB)
    for actor in alice, bob:
        actor.do("free", actor.take(4 * M))
    held = {client["name"]: client["figures"]["held"] for client in status()["clients"]}
    assert held["alice"] >= 4 * M, held
    same(report("recycle", user=ALICE), {"clients": 1, "bytes": held["alice"]})
    refused(["recycle", 1 << 40], 1, "no client")
    same(report("recycle", bob.client), {"bytes": held["bob"]})
    same(status()["figures"]["held"], 0)


def test_a_region_is_made_with_its_longest_job_and_its_tenants():
    run("apply", saved("[region stage]\nsize = 1M\nbacking = device\n"
                       "grace-ms = 1500\nmulti-tenant = yes\n"))
    info = report("info", "stage")
    same((info["grace_ms"], info["capabilities"]["multi_tenant"]), (1500, True))
    refused(["create", "other", "--size", M, "--grace-ms", -5], 2, "0 to 600000")
    refused(["create", "other", "--size", M, "--multi-tenant"], 2, "no meaning")


def test_apply_follows_the_longest_job_and_the_tenants():
    def apply(more):
        result = report("apply", saved(config + more))["regions"][0]["result"]
        info = report("info", "stage")
        return result, info["grace_ms"], info["capabilities"]["multi_tenant"]

    config = "[region stage]\nsize = 1M\nbacking = device\n"
    same(apply("multi-tenant = yes\n"), ("created", None, True))
    same(apply("multi-tenant = yes\ngrace-ms = 700\n"), ("unchanged", 700, True))
    refused(["apply", saved(config + "heap = none\n")], 3, "old region is back")
    info = report("info", "stage")
    same((info["grace_ms"], info["capabilities"]["multi_tenant"]), (700, True))
    same(apply("multi-tenant = yes\n"), ("unchanged", None, True))
    same(apply(""), ("replaced", None, False))


def test_memory_that_cannot_be_zeroed_serves_one_tenant():
    stage(M, "--backing", "device")
    first, second = cgroup("first"), cgroup("second")
    for group in first, second:
        run("limit", "--cgroup", group, "--max", M)
    Actor("first", ALICE, first)
    Actor("again", ALICE, first)
    for group in second, "/":
        answer = subprocess.run(["ctl_actor"], input=line("open", text="stage"), text=True,
                                capture_output=True, **inside(group)).stdout
        same(int(answer), -errno.EUSERS)


def test_apply_brings_regions_and_limits_back_after_a_reload():
    for result in "created", "unchanged":
        same(report("apply", saved(CONFIG))["regions"][0], {"result": result})
    subprocess.run(["rmmod", "devmempool"], check=True)
    for words in ["status"], ["info"], ["apply", "input"], ["replay", saved("a 0 1 0", "trace")]:
        refused(words, 3, "not loaded", "modprobe")
    subprocess.run(["insmod", os.environ["DEVMEMPOOL_KO"]], check=True)
    run("apply", saved(CONFIG + "[region default]\nsize = 12M\n"))
    same(report("info", "stage"), {"size": 16 * M, "heap": "stage"})
    same(report("info")["size"], 12 * M)
    same(limits(), {ALICE: (8 * M, 2 * M)})


def test_apply_loses_nothing():
    refused(["apply", saved(CONFIG + "sise = 1\n")], 2, "line 8")
    assert not os.path.exists(NODE)
    refused(["apply", saved("[limit no-such-user]\n" + CONFIG)], 3, "line 1")
    run("limit", "-r", "stage", BOB, "--max", "3M")
    refused(["apply", saved(CONFIG + "bind = pci/absent\n")], 3, "line 5", "old region is back")
    same(limits(), {ALICE: (8 * M, 2 * M), BOB: (3 * M, 0)})
    Actor("keeper")
    refused(["apply", saved(CONFIG.replace("16M", "32M"))], 3, "another size", "in use")
    same(report("info", "stage")["size"], 16 * M)
