# SPDX-License-Identifier: MIT
"""What the tests of the NumPy and PyTorch adapters share."""

import ctypes
import json
import multiprocessing
import os
import subprocess
import tempfile

import devmempool
import devmempool_adapters as adapters

FORK = multiprocessing.get_context("fork")
CLONE_NEWNS, MS_REC, MS_PRIVATE = 0x20000, 1 << 14, 1 << 18


def figures():
    with devmempool.Pool() as pool:
        return pool.region_figures()


def label_of(tensor):
    """As the module has it, for the block at the tensor's device address."""
    address = hex(adapters.device_address(tensor))
    report = json.loads(subprocess.check_output(["devmempoolctl", "whois", "--json", address]))
    return next(match["label"] for match in report["matches"] if match["inside"])


def _call_with_no_module(action, log):
    libc = ctypes.CDLL(None)
    assert not libc.unshare(CLONE_NEWNS)
    assert not libc.mount(None, b"/", None, MS_REC | MS_PRIVATE, None)
    for folder in (b"/dev", b"/sys/module"):
        assert not libc.mount(b"none", folder, b"tmpfs", 0, None)
    os.dup2(log.fileno(), 2)
    action()


def stderr_with_no_module(action):
    """Call action in a child whose /dev and /sys have no sign of the module."""
    with tempfile.TemporaryFile("w+") as log:
        child = FORK.Process(target=_call_with_no_module, args=(action, log))
        child.start()
        child.join()
        log.seek(0)
        text = log.read()
    assert not child.exitcode, text
    return text
