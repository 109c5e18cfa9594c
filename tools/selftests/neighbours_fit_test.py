# SPDX-License-Identifier: MIT
"""Real workloads pack nearly as tightly in a client each as they do in one."""

import json
import subprocess
import tempfile
import unittest
from pathlib import Path

import tap
from dmpbench import crowd


def tightest_fit(*arguments):
    output = subprocess.check_output(["devmempoolctl", "fit", "--json", *arguments])
    return json.loads(output)["tightest_fit"]


class Fit(unittest.TestCase):
    def test_eight_clients_fit_within_five_points_of_one(self):
        with tempfile.TemporaryDirectory() as folder:
            traces = crowd.write(Path(folder))
            one, eight = tightest_fit("--one-client", *traces), tightest_fit(*traces)
        print(f"# {one}% as one client, {eight}% as eight")
        self.assertLessEqual(one - eight, 5)


if __name__ == "__main__":
    tap.main()
