# SPDX-License-Identifier: MIT
"""Finding what has leaked: labels, the history of failures and the holders of dma-bufs."""

import ctypes
import errno
import fcntl
import mmap
import os
import struct
import subprocess
from pathlib import Path

from actor import ALICE, BOB, Actor, stage, status, until
from harness import K, M, has, report, same, text

EXPORTABLE = 1 << 3
DMA_HEAP_IOCTL_ALLOC = 0xc0184800
NO_IMPORT = {"client": None, "region": None, "ended": False}


def sums(labels):
    return [(label["label"], label["blocks"], label["size"]) for label in labels]


def logged():
    return subprocess.check_output(["dmesg"], text=True, errors="replace")


def test_leaks_are_grouped_by_label():
    stage()
    server, camera = Actor("server"), Actor("camera")
    for _ in range(4):
        server.take(4 * M, "weights")
    for _ in range(752):
        server.take(56 * K, "kv-cache")
    camera.take(M, "frame")
    server.fail(8 * M, errno.ENOSPC)
    camera.fail(8 * M, errno.ENOSPC)
    expected = [("kv-cache", 752, 752 * 56 * K), ("weights", 4, 16 * M), ("frame", 1, M)]
    same(sums(status()["labels"]), expected)
    page = text("top", "-n", 1)
    assert page.index("kv-cache") < page.index("weights") < page.index("frame"), page
    # Unlike dmp_close(), death frees nothing.
    server.process.kill()
    until(lambda: status()["figures"]["leaked"] == 756)
    for failure in report("why")["failures"]:
        same(sums(failure["labels"]), expected)
        has(failure["culprit"]["text"], "server", '"kv-cache" had 41.1 MiB in 752 blocks')
    has(text("why"), "kv-cache", "weights")
    has(logged(), f'(server, pid {server.pid}) leaked 756 blocks of {752 * 56 * K + 16 * M} bytes: '
        f'"kv-cache" (752 blocks, {752 * 56 * K} bytes), "weights" (4 blocks, {16 * M} bytes)\n')


def test_a_noisy_client_drops_only_its_own_failures():
    stage()
    quiet, noisy = Actor("quiet", ALICE), Actor("noisy", BOB)
    quiet.fail(65 * M, errno.ENOSPC, "once")
    same(report("why")["dropped"], 0)
    for _ in range(100):
        noisy.fail(65 * M, errno.ENOSPC)
    whole = report("why", "-n", 200)
    same(whole["failures"][0]["request"], {"name": "quiet", "label": "once"})
    assert whole["dropped"] and whole["kept"] + whole["dropped"] == 101, whole
    has(text("why"), f"Records dropped: {whole['dropped']}.")
    same(report("why", user=ALICE)["kept"], 1)


def test_the_holder_of_a_freed_blocks_dmabuf_is_named():
    stage("16M", "--backing", "system")
    exporter = Actor("exporter", ALICE)
    for _ in range(12):
        block = exporter.do("alloc", 1, M, EXPORTABLE)
        exporter.do("export", block)
        exporter.do("free", block)
    Actor("asker", BOB).fail(8 * M, errno.ENOSPC)
    holders = [{"pid": exporter.pid, "name": "exporter", "buffers": 12, "size": 12 * M,
                **NO_IMPORT}]
    failure = report("why")["failures"][-1]
    same(failure["dmabuf_holders"], holders)
    has(str(failure["remedies"]), "Closing dma-bufs")
    same(status()["dmabuf_holders"], holders)
    same(report("why", user=BOB)["failures"][-1]["dmabuf_holders"], [])


def test_a_client_that_has_imported_a_buffer_is_named_alive_or_dead_in_any_region():
    stage("16M", "--backing", "system", "--heap", "stage")
    with open("/dev/dma_heap/stage", "rb") as heap:
        request = struct.pack("QIIQ", 2 * M, 0, os.O_RDWR | os.O_CLOEXEC, 0)
        buffer = struct.unpack("QIIQ", fcntl.ioctl(heap, DMA_HEAP_IOCTL_ALLOC, request))[1]
    near, far = (Actor(name, region=region, descriptors=[buffer])
                 for name, region in (("near", "stage"), ("far", "default")))
    os.close(buffer)
    for actor in near, far:
        actor.do("import", 1, buffer)
        actor.do("close", buffer)
    far.do("submit", 1)
    far.end()
    near.fail(16 * M, errno.ENOSPC)
    holders = report("why")["failures"][-1]["dmabuf_holders"]
    same([(each["name"], each["client"], each["region"], each["ended"]) for each in holders],
         [("near", near.client, "stage", False), ("far", far.client, "default", True)])
    has(text("status"), f"client {far.client} of region default, which has ended")


def test_a_heaps_buffers_are_in_use_and_not_freed():
    stage("16M", "--backing", "system", "--heap", "stage")
    with open("/dev/dma_heap/stage", "rb") as heap:
        request = struct.pack("QIIQ", M, 0, os.O_RDWR | os.O_CLOEXEC, 0)
        mapped, *passed = [
            struct.unpack("QIIQ", fcntl.ioctl(heap, DMA_HEAP_IOCTL_ALLOC, request))[1]
            for _ in range(12)]
    # Python's own mmap would keep a descriptor.
    libc = ctypes.CDLL(None)
    libc.mmap.restype = ctypes.c_void_p
    pointer = libc.mmap(None, ctypes.c_size_t(M), mmap.PROT_READ, mmap.MAP_SHARED, mapped,
                        ctypes.c_long(0))
    try:
        with subprocess.Popen(["cat"], stdin=subprocess.PIPE, pass_fds=passed) as importer:
            for descriptor in mapped, *passed:
                os.close(descriptor)
            Actor("asker").fail(8 * M, errno.ENOSPC)
            same(report("why")["failures"][-1]["dmabuf_holders"], [
                {"pid": importer.pid, "name": "cat", "buffers": 11, "size": 11 * M, **NO_IMPORT},
                {"pid": os.getpid(), "name": Path("/proc/self/comm").read_text().strip(),
                 "buffers": 1, "size": M, **NO_IMPORT}])
            page = text("why")
            has(page, "in buffers from the heap")
            assert "freed" not in page, page
            same([client["heap"] for client in status()["clients"]], [True, False])
    finally:
        libc.munmap(ctypes.c_void_p(pointer), ctypes.c_size_t(M))
