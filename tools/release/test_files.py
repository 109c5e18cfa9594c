# SPDX-License-Identifier: MIT
"""Today's devmempoolctl opens a release's files whole. tools/release/run starts this."""

import json
import os
import re
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

sys.path.insert(0, f"{os.environ['TODAY']}/tools/python/tests")
import tap  # noqa: E402

RELEASED = Path("build/bin/devmempoolctl").resolve()
TODAYS = Path(os.environ["DEVMEMPOOL_BUILD"], "bin/devmempoolctl")


def run(*command):
    done = subprocess.run(command, capture_output=True, text=True)
    assert not done.returncode, (command, done.stdout, done.stderr)
    return done.stdout


def report(program, command, *words):
    return json.loads(run(program, command, "--json", *words))


def cut_to(today, released):
    """Today's report, without the keys that have been added since the release."""
    if isinstance(today, dict) and isinstance(released, dict):
        return {key: cut_to(today[key], released[key]) for key in released if key in today}
    if isinstance(today, list) and isinstance(released, list) and len(today) == len(released):
        return list(map(cut_to, today, released))
    return today


def events(trace):
    return [line for line in trace.splitlines() if not line.startswith("#")]


class Files(unittest.TestCase):
    maxDiff = None

    def setUp(self):
        self.scratch = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def read_by_both(self, *words):
        released = report(RELEASED, *words)
        self.assertEqual(cut_to(report(TODAYS, *words), released), released)
        return released

    def test_a_recording_gives_every_event_and_replays(self):
        for name in "run.trace", "run.trace.gz":
            with self.subTest(name):
                trace = self.scratch / name
                run(RELEASED, "record", "-o", trace, "--", "example-model")
                counts = self.read_by_both("check", trace)
                recorded = events(run(RELEASED, "convert", trace))
                self.assertEqual({line[0] for line in recorded}, {"a", "f"})
                self.assertEqual(events(run(TODAYS, "convert", trace)), recorded)
                replay = report(TODAYS, "replay", "--verify", trace)
                self.assertEqual((replay["events"], replay["peak_requested"], replay["verified"]),
                                 (len(recorded), counts["peak_requested"], True))

    def test_its_configuration_gives_the_same_regions_and_limits(self):
        """The file that the release installs, with every setting uncommented."""
        text = re.sub(r"(?m)^#(?=\S)", "", Path("tools/ctl/devmempool.conf").read_text())
        config = self.scratch / "devmempool.conf"
        config.write_text(text)
        read = self.read_by_both("apply", "--check", config)
        cgroups = re.findall(r"(?m)^\[cgroup /(.*)\]", text)
        self.assertEqual((len(read["regions"]), len(read["limits"])), (2, 1 + len(cgroups)))
        for name in cgroups:
            Path("/sys/fs/cgroup", name).mkdir()
            self.addCleanup(Path("/sys/fs/cgroup", name).rmdir)

        # To be applied, it must name this guest's device and fit its memory.
        text = text.replace("0000:01:00.0", os.environ["DEVMEMPOOL_EDU"]).replace("1G", "1024M")
        config.write_text(re.sub(r"(\d+)M", lambda size: f"{int(size[1]) // 64}M", text))
        run(TODAYS, "apply", config)
        limit, = report(RELEASED, "limit", "--region", "npu")["accounts"]
        self.assertEqual((limit["uid"], limit["limit"], limit["guarantee"]),
                         (1000, 6 << 20, 1 << 20))
        self.assertEqual([region["result"] for region in
                          report(RELEASED, "apply", config)["regions"]], ["unchanged"] * 2)


tap.main()
