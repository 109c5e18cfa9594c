# SPDX-License-Identifier: MIT
"""replay, fit and record."""

import glob
import json
import os
import pty
import signal
import subprocess
from pathlib import Path

from actor import ALICE, Actor, line, stage, status, until
from harness import K, M, has, refused, report, run, same, saved, text
from torch_files import history, profile, segment, snapshot

CHURN = "".join(f"a {i} 1M 0\nf {i} 0\n" for i in range(50))
FILL = "".join(f"a {i} 1M 0\n" for i in range(16))
# Frees half of 16 MiB, in no pattern that a placement could foresee, and asks for it in one piece.
COMB = FILL + "".join(f"f {i} 0\n" for i in (0, 3, 4, 6, 9, 10, 11, 14)) + "a 16 8M 0\n"


def test_replay_serves_size_0_other_streams_and_blocks_left_live():
    stage("16M", "--backing", "system")
    trace = saved("a 0 0 0\na 1 1000 5\na 2 1M 0\nf 1 0\nf 0 0\na 3 3 9\n")
    for options in [], ["--lag", 2], ["--streams", 3, "--batch"]:
        same(report("replay", "--verify", trace, *options),
             {"events": 6, "peak_requested": M + 1000, "verified": True, "failure": None})
    has(text("replay", "--verify", trace), "contents intact")
    same(status()["figures"], {"leaked": 0, "allocations": 16})
    refused(["replay", "--streams", 8000, trace], 2, "limit of")


def test_replay_says_which_allocation_failed_and_why():
    stage("8M")
    trace = saved("# note\na 0 6M 0\na 1 1M 0\na 2 4M 0\nf 0 0\n")
    for options in [], ["--batch"]:
        done = run("replay", "--json", trace, *options, status=1)
        has(done.stderr, "line 4", "full")
        same(json.loads(done.stdout)["failure"], {"line": 4, "reason": "full", "size": 4 * M})


def test_replay_lag_keeps_memory_pending():
    stage("8M")
    trace = saved(CHURN)
    same(report("replay", trace, "--streams", 8)["streams"], 8)
    late = ["--streams", 50, "--lag", 40, "--verify"]
    same(report("replay", trace, *late, status=1)["failure"], {"reason": "not now", "line": 17})
    same(report("replay", trace, *late, "--wait")["waits"], 42)


def test_replay_counts_system_calls_and_faults():
    stage("16M", "--backing", "system")
    trace = saved(CHURN)
    unleased = {**os.environ, "DEVMEMPOOL_LEASE": "never"}
    shared, plain = (report("replay", trace, env={**unleased, "DEVMEMPOOL_NO_SHARED_PAGE": flag})
                     for flag in "01")
    assert 0 < report("replay", trace)["system_calls"] < 25
    assert 50 <= shared["system_calls"] < 60 and plain["system_calls"] >= 100, (shared, plain)
    assert report("replay", "--batch", saved(FILL.replace("1M", "4K")))["system_calls"] < 4
    result = report("replay", "--touch", "--repeat", 3, saved(CHURN))
    assert result["faults"] > 0 == shared["faults"], result
    same(result["warm"], {"events": 200, "faults": 0, "zeroed": 0})


def test_replay_runs_traces_as_clients_at_once():
    stage()
    traces = saved("a 0 1M 0\nf 0 0\n", "one"), saved("a 0 2M 0\na 1 1M 0\nf 0 0\nf 1 0\n", "two")
    result = report("replay", "--verify", *traces)
    same([client["peak_requested"] for client in result["clients"]], [M, 3 * M])
    merged = report("replay", "--one-client", *traces)
    same([(r["events"], r["peak_requested"], len(r["clients"])) for r in (result, merged)],
         [(6, 4 * M, 2), (6, 4 * M, 1)])


def test_fit_finds_a_size_that_serves_and_leaves_no_region():
    trace = saved(COMB)
    scattered = report("fit", "--scatter", trace)
    same(scattered, {"smallest_region": 16 * M, "tightest_fit": 100})
    size = report("fit", trace)["smallest_region"]
    assert size > 16 * M and scattered["extents_max"] > 1, (size, scattered)
    stage(size)
    run("replay", trace)
    same(report("fit", saved("a 0 3T 0\n"))["smallest_region"], 3 << 40)
    refused(["fit", saved("a 0 4000000T 0\n")], 1, "line 1")
    refused(["fit", trace], 3, "sudo", user=ALICE)
    run("fit", saved("a 0 1M 0\n"), preexec_fn=lambda: os.close(0))
    same(glob.glob("/dev/devmempool-fit*"), [])


def test_fit_and_replay_count_what_was_allocated_before_the_recording():
    steps = [(0, 2 * M), (1 << 30, -M), (0, -2 * M)]
    weights = segment(1 << 40, (9 * M, "active_allocated"))
    files = (saved(profile(steps, 10 * M), "json"),
             saved(snapshot(history(steps), weights), "pickle"))
    counts = {"events": 2, "allocations": 1, "peak_requested": 2 * M, "preexisting": 10 * M,
              "peak_total": 12 * M}
    stage("16M", "--backing", "system")
    for trace in files:
        same(report("fit", trace), {**counts, "smallest_region": 12 * M, "tightest_fit": 100})
        for options in ["--touch"], ["--lag", 1, "--batch"]:
            result = report("replay", "--verify", trace, *options)
            same(result, {**counts, "verified": True})
            assert result["peak_held"] >= 12 * M and result["efficiency"] > 70, result
    same(report("replay", "--repeat", 2, trace), {**counts, "events": 4, "allocations": 2})
    for options in [], ["--one-client"]:
        same(report("fit", *files, *options),
             {"events": 4, "peak_requested": 4 * M, "preexisting": 20 * M, "peak_total": 24 * M})
    refused(["replay", *files], 1, "from before the recording", "not served")
    same(report("replay", "--touch", saved(snapshot([], weights))),
         {"peak_total": 9 * M, "events": 0, "system_calls": 0, "faults": 0})


def test_fit_shows_progress_on_a_terminal_and_cleans_up_when_killed():
    master, slave = pty.openpty()
    fit = subprocess.Popen(["devmempoolctl", "fit", "--repeat", "1000000000", saved(CHURN)],
                           stderr=slave)
    os.close(slave)
    has(os.read(master, 100).decode(), "\r")
    until(lambda: glob.glob("/dev/devmempool-fit*"))
    fit.kill()
    fit.wait()
    until(lambda: not glob.glob("/dev/devmempool-fit*"))


def test_a_recorded_run_replays_to_the_same_peak():
    stage()
    script = (line("open") + line("stream") + line("alloc", 1, 1000) + line("alloc", 0, 3 * M)
              + line("expandable", 1, 8 * K) + line("free", 0) + line("resize", 2, 2 * M)
              + line("churn", 1, 300) + line("free", 1) + line("alloc", 1, 77))
    peak = 5 * M + 512
    Actor("bystander").take(M)
    done = run("record", "--json", "-o", "run.gz", "--", "ctl_actor", input=script)
    same(json.loads(done.stdout.splitlines()[-1]), {"peak_requested": peak, "lost": 0})
    same(report("replay", "--verify", "run.gz"), {"peak_requested": peak, "allocations": 305})
    same(report("fit", "run.gz")["peak_requested"], peak)
    again = text("record", "--", "devmempoolctl", "replay", "--streams", 3, "run.gz")
    same(report("check", "-", input=again), {"peak_requested": peak, "allocations": 305})


def attach(actor, *options):
    recorder = subprocess.Popen(
        ["devmempoolctl", "record", "--pid", str(actor.pid), "-o", "run", *options],
        stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    has(recorder.stderr.readline(), "recording")
    return recorder


def test_record_attaches_to_a_running_process():
    stage()
    actor = Actor("server")
    actor.take(4 * M)
    recorder = attach(actor)
    actor.do("free", actor.take(M))
    actor.process.stdin.close()
    same(recorder.wait(120), 0)
    same(report("check", "run"), {"allocations": 2, "peak_requested": 5 * M})


def test_record_says_when_events_were_lost():
    stage()
    actor = Actor("server")
    recorder = attach(actor, "--buffer", "15")
    recorder.send_signal(signal.SIGSTOP)
    os.waitpid(recorder.pid, os.WUNTRACED)
    actor.do("churn", 1, 100)
    recorder.send_signal(signal.SIGINT)
    recorder.send_signal(signal.SIGCONT)
    same(recorder.wait(120), 1)
    has(recorder.stderr.read(), "events were lost")
    has(Path("run").read_text(), "events were lost here")
    run("replay", "run")


def test_record_of_a_command_that_fails():
    stage()
    refused(["record", "-o", saved("earlier"), "--", "./absent"], 2, "cannot run ./absent")
    same(Path("input").read_text(), "earlier")
    refused(["record", "--", "false"], 1, "exited with 1")
    refused(["record", "--pid", 1 << 30], 1, "no process")


def test_max_extents_bounds_scattered_blocks():
    stage(16 * M)
    trace = saved(COMB)
    needed = report("replay", "--scatter", trace)["extents_max"]
    assert needed > 1, needed
    same(report("replay", "--scatter", "--max-extents", needed, trace)["extents_max"], needed)
    for more in [], ["--batch"]:
        failed = report("replay", "--scatter", "--max-extents", 1, trace, *more, status=1)
        same(failed["failure"]["reason"], "fragmented")
    fit = report("fit", "--scatter", "--max-extents", 1, trace)
    assert fit["extents_max"] == 1 and fit["smallest_region"] > 16 * M, fit
    refused(["replay", "--scatter", "--max-extents", 1 << 32, trace], 2, "limit of")
